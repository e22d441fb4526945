package main

import (
	"errors"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
	"github.com/envoy-rls/envoy-rls/internal/testbed/native"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"envoy-rls": main}) }

// TestScripts runs testdata/script/*.txtar. Each script has $REPO, and free
// ports in $GRPC_PORT, $PORT and $DEBUG_PORT, so it starts a server with:
//
//	exec envoy-rls serve --rules rules.yaml &
//	healthy
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup:               setUpScript,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "healthy": healthy},
	})
}

// scriptTest is the key under which a script keeps its [testing.TB].
type scriptTest struct{}

func setUpScript(env *testscript.Env) error {
	t := env.T().(testing.TB)
	env.Values[scriptTest{}] = t
	env.Setenv("REPO", testbed.RepoPath(t, "."))
	env.Setenv("GORACE", "atexit_sleep_ms=0")
	for _, variable := range []string{"GRPC_PORT", "PORT", "DEBUG_PORT"} {
		env.Setenv(variable, testbed.Port(testbed.FreeAddr(t)))
	}
	return nil
}

// exits is exec for a program that must end with a given code.
func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM [ARG...]")
	}
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// healthy waits for the server on $PORT.
func healthy(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) > 0 {
		ts.Fatalf("usage: healthy")
	}
	testbed.Eventually(ts.Value(scriptTest{}).(testing.TB), "the server to be healthy", func() bool {
		_, err := native.Get("http://127.0.0.1:" + ts.Getenv("PORT") + "/healthcheck")
		return err == nil
	})
}
