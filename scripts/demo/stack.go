package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed/native"
)

const pollInterval = 50 * time.Millisecond

// stack is the demo's three programs.
type stack struct {
	envoyURL, httpAddr string

	server, envoy *native.Process
	cleanups      []func()
}

func (s *stack) start(ctx context.Context, serverBinary, envoyBinary string) error {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "hello from the upstream")
	}))
	s.cleanups = append(s.cleanups, upstream.Close)

	grpcAddr, httpAddr, adminAddr := s.addr("8081"), s.addr("8080"), s.addr("6070")
	s.httpAddr = httpAddr

	server := exec.Command(serverBinary, "--rules", rulesFile) //nolint:gosec // Running the named binary is the point.
	// Nothing is inherited: a REDIS_URL in the user's shell is meant for something else.
	server.Env = []string{"GRPC_PORT=" + port(grpcAddr), "PORT=" + port(httpAddr), "DEBUG_PORT=" + port(adminAddr)}
	var err error
	s.server, err = s.launch(ctx, server, func() bool {
		_, err := native.Get("http://" + httpAddr + "/healthcheck")
		return err == nil
	})
	if err != nil {
		return err
	}

	config, err := os.ReadFile(envoyFile)
	if err != nil {
		return err
	}
	clusters := native.Clusters{"ratelimit": {grpcAddr}, "upstream": {upstream.Listener.Addr().String()}}
	bootstrap, err := native.Relocate(config, clusters, s.addr)
	if err != nil {
		return err
	}
	s.envoyURL = "http://" + bootstrap.Listeners[0] + "/"
	s.envoy, err = s.launch(ctx, bootstrap.Command(envoyBinary), bootstrap.Serving)
	return err
}

func (s *stack) stop() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

// addr returns a loopback address with the usual port, or with another if that is taken.
func (s *stack) addr(usualPort string) string {
	usual := "127.0.0.1:" + usualPort
	if listener, err := net.Listen("tcp", usual); err == nil {
		defer listener.Close()
		return listener.Addr().String()
	}
	addr, reservation, err := native.ReserveAddr()
	if err != nil {
		return usual // Its program will report that the port is taken.
	}
	s.cleanups = append(s.cleanups, func() { reservation.Close() })
	fmt.Printf("Port %s is taken, so the demo uses %s.\n", usualPort, addr)
	return addr
}

func (s *stack) launch(ctx context.Context, cmd *exec.Cmd, ready func() bool) (*native.Process, error) {
	process, err := native.Start(cmd)
	if err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, process.Kill)
	for !ready() {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-process.Exited():
			return nil, fmt.Errorf("%s did not start:\n%s", cmd.Path, process.Logs())
		case <-time.After(pollInterval):
		}
	}
	return process, nil
}

// relayServerLog prints what the server logs from now on, such as the outcome
// of a reload, until ctx or one of the programs ends.
func (s *stack) relayServerLog(ctx context.Context) error {
	for shown := len(s.server.Logs()); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-s.server.Exited():
			return fmt.Errorf("envoy-rls stopped\n%s", s.server.Logs()[shown:])
		case <-s.envoy.Exited():
			return fmt.Errorf("envoy stopped\n%s", s.envoy.Logs())
		case <-time.After(pollInterval):
			logs := s.server.Logs()
			fmt.Print(logs[shown:])
			shown = len(logs)
		}
	}
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
