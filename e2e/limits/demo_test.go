package limits

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

func TestDemoLimitsAndLeavesNothingRunning(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "demo")
	run(t, nil, "go", "build", "-o", binary, "./scripts/demo")
	cmd := exec.Command(binary, testbed.ServerBinary(t), testbed.Program(t, "envoy"))
	cmd.Dir = testbed.RepoPath(t, ".")
	demo := testbed.StartProcess(t, "demo", cmd, func(p *testbed.Process) bool { return strings.Contains(p.Logs(), "Ctrl-C") })
	if !strings.Contains(demo.Logs(), "alice  200") {
		t.Error("the demo showed no admitted request")
	}

	urls := regexp.MustCompile(`http://([0-9.:]+)`).FindAllStringSubmatch(demo.Logs(), -1)
	e := &edge{t: t, url: urls[0][0]}
	// The demo keeps Envoy's short timeout, so a busy machine may admit a few too many.
	testbed.Eventually(t, "a refusal", func() bool { return e.send("GET /", user, "carol").status == http.StatusTooManyRequests })

	demo.Signal(os.Interrupt)
	if code := demo.Wait(); code != 0 {
		t.Errorf("the demo exited with code %d", code)
	}
	for _, url := range urls {
		listener, err := net.Listen("tcp", url[1])
		if err != nil {
			t.Fatalf("a program of the demo still runs: %v", err)
		}
		listener.Close()
	}
}
