package limits

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

var algorithms = []string{"sliding_window", "token_bucket", "sliding_log", "fixed_window"}

func startPerUser(t *testing.T, replicas int, limit string) *edge {
	t.Helper()
	return startMain(t, startServers(t, replicas, onRedis(t, testbed.WriteFile(t, "rules.yaml", perUser(limit))))...)
}

func seconds(t *testing.T, r reply, header string) time.Duration {
	t.Helper()
	n, err := strconv.Atoi(strings.Join(r.header.Values(header), ","))
	if err != nil || n < 1 {
		t.Fatalf("%s is %q, want one positive number", header, r.header.Values(header))
	}
	return time.Duration(n) * time.Second
}

func TestEachAlgorithmAdmitsItsLimitAndSaysSoInHeaders(t *testing.T) {
	for _, algorithm := range algorithms {
		t.Run(algorithm, func(t *testing.T) {
			avoidMidnight()
			e := startPerUser(t, 1, "name: daily, unit: day, requests_per_unit: 3, algorithm: "+algorithm)
			for _, remaining := range []string{"2", "1", "0"} {
				r := e.expect(1, http.StatusOK, "GET /", user, "alice")
				for header, want := range map[string]string{
					"X-RateLimit-Limit": `3, 3;w=86400;name="daily"`, "X-RateLimit-Remaining": remaining, "Retry-After": "",
				} {
					if got := r.header.Get(header); got != want {
						t.Errorf("%s is %q, want %q", header, got, want)
					}
				}
				seconds(t, r, "X-RateLimit-Reset")
			}

			refusal := e.admits(0, "GET /", user, "alice")
			if refusal.body != "too many requests" {
				t.Errorf("the refusal says %q", refusal.body)
			}
			if wait, reset := seconds(t, refusal, "Retry-After"), seconds(t, refusal, "X-RateLimit-Reset"); wait != reset || wait > 25*time.Hour {
				t.Errorf("Retry-After is %v and X-RateLimit-Reset %v, want one wait of about a day at most", wait, reset)
			}
			e.admits(3, "GET /", user, "bob")

			for metric, want := range map[string]int{"total_hits": 8, "within_limit": 6, "over_limit": 2} {
				if got := e.metric("ratelimit_service_rate_limit_"+metric, "domain=edge", "key1=user", "rule=daily"); got != want {
					t.Errorf("%s is %d, want %d", metric, got, want)
				}
			}
		})
	}
}

func TestARequestPassesAfterRetryAfter(t *testing.T) {
	for _, algorithm := range algorithms {
		t.Run(algorithm, func(t *testing.T) {
			t.Parallel()
			e := startPerUser(t, 1, "unit: second, requests_per_unit: 2, algorithm: "+algorithm)
			var r reply
			testbed.Eventually(t, "a refusal", func() bool {
				r = e.send("GET /", user, "alice")
				return r.status == http.StatusTooManyRequests
			})
			time.Sleep(seconds(t, r, "Retry-After"))
			e.expect(1, http.StatusOK, "GET /", user, "alice")
		})
	}
}

func TestTwoReplicasUnderLoadAdmitExactlyTheLimit(t *testing.T) {
	const limit, clients, requestsEach = 100, 32, 15
	for _, algorithm := range algorithms {
		t.Run(algorithm, func(t *testing.T) {
			avoidMidnight()
			e := startPerUser(t, 2, fmt.Sprintf("unit: day, requests_per_unit: %d, algorithm: %s", limit, algorithm))
			var admitted, refused atomic.Int64
			var wg sync.WaitGroup
			for range clients {
				wg.Go(func() {
					for range requestsEach {
						switch e.send("GET /", user, "alice").status {
						case http.StatusOK:
							admitted.Add(1)
						case http.StatusTooManyRequests:
							refused.Add(1)
						}
					}
				})
			}
			wg.Wait()
			if admitted.Load() != limit || refused.Load() != clients*requestsEach-limit {
				t.Errorf("%d admitted and %d refused of %d, want %d admitted", admitted.Load(), refused.Load(), clients*requestsEach, limit)
			}
			for i, server := range e.servers {
				metrics := server.Metrics()
				if metrics.Sum("ratelimit_service_rate_limit_total_hits") == 0 {
					t.Errorf("replica %d got no call", i)
				}
				if !metrics.Has("ratelimit_store_fallback_decisions_total") {
					t.Errorf("replica %d does not say whether Redis decided", i)
				}
			}
		})
	}
}

func TestNoHeaderValueEscapesTheLimits(t *testing.T) {
	avoidMidnight()
	e := startPerUser(t, 1, "unit: day, requests_per_unit: 2")
	// The first two differ only in bytes that are not UTF-8, and are two callers.
	for _, name := range []string{"caf\xe9", "caf\xff", "", "{a}_b", strings.Repeat("x", 50<<10)} {
		e.admits(2, "GET /", user, name)
	}
}

func TestAShadowRuleCountsAndRefusesNothing(t *testing.T) {
	avoidMidnight()
	rules := testbed.WriteFile(t, "rules.yaml", perUser("unit: day, requests_per_unit: 2")+"    shadow_mode: true\n")
	e := startMain(t, startServers(t, 1, onRedis(t, rules))...)
	e.expect(5, http.StatusOK, "GET /", user, "alice")
	if got := e.metric("ratelimit_service_rate_limit_shadow_mode"); got != 3 {
		t.Errorf("%d hits counted as shadowed, want 3", got)
	}
}
