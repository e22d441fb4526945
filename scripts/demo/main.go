// Command demo runs Envoy, envoy-rls and an upstream on this host, shows 200s
// turning into 429s, and serves until it is interrupted. `make demo` runs it.
//
// Usage, from the repository's root:
//
//	demo SERVER_BINARY ENVOY_BINARY
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

const (
	envoyFile = "envoy/envoy.yaml"
	rulesFile = "envoy/rules.yaml"
)

func main() {
	if err := run(os.Args[1:]); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: demo SERVER_BINARY ENVOY_BINARY")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	var s stack
	defer s.stop()
	if err := s.start(ctx, args[0], args[1]); err != nil {
		return err
	}

	fmt.Printf("\n%s allows each user 5 requests a minute from one address.\n\n", rulesFile)
	for _, user := range []string{"alice", "alice", "alice", "alice", "alice", "alice", "alice", "bob"} {
		if err := show(ctx, s.envoyURL, user); err != nil {
			return err
		}
	}
	fmt.Printf(`
Try it:   curl -i -H 'x-user-id: carol' %s
Metrics:  http://%s/metrics
Edit %s and the new limits apply at once. Ctrl-C stops everything.

`, s.envoyURL, s.httpAddr, rulesFile)
	return s.relayServerLog(ctx)
}

// show sends one request as user and prints the answer on a line.
func show(ctx context.Context, url, user string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("x-user-id", user)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	detail := "x-ratelimit-remaining: " + response.Header.Get("x-ratelimit-remaining")
	if wait := response.Header.Get("retry-after"); wait != "" {
		detail = "retry-after: " + wait
	}
	fmt.Printf("  %-5s  %d  %-24s  %s\n", user, response.StatusCode, detail, strings.TrimSpace(string(body)))
	return nil
}
