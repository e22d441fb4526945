package reliability

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// https://github.com/envoyproxy/ratelimit/issues/1103
func TestShutdownFailsHealthAndThenAnswersCallsInFlight(t *testing.T) {
	t.Parallel()
	const calls = 100
	redis := testbed.StartRedis(t)
	r := startReplica(t, redisAt(redis.Addr), testbed.Env{"RLS_REDIS_MAX_WAIT": "1m", "RLS_SHUTDOWN_TIMEOUT": "1m"})
	redis.Freeze() // holds the calls
	answers := make(chan error, calls)
	for range calls {
		go func() {
			_, err := r.hit(t.Context(), ample("a"))
			answers <- err
		}()
	}
	testbed.Eventually(t, "the calls to arrive", func() bool { return r.metric("ratelimit_service_total_requests") == calls })

	r.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "health to fail", func() bool { return !r.Healthy() })
	equal(t, "calls answered before health failed", len(answers), 0)
	redis.Thaw()
	for range calls {
		must(t, <-answers)
	}
	equal(t, "exit code", r.Wait(), 0)
	equal(t, "hits counted", startReplica(t, redisAt(redis.Addr), patient).usedInRedis(ample("a")), calls)
}

func TestShutdownWritesBackWhatRedisHasNotSeen(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Kill()
	r := startReplica(t, redisAt(redis.Addr), patient)
	callers := crowd(quota, "unsent")
	r.admits(1, callers...)
	redis.Restart()
	r.awaitUp()
	equal(t, "exit code", r.Stop(), 0)
	equal(t, "hits counted", startReplica(t, redisAt(redis.Addr), patient).usedInRedis(callers...), len(callers))
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	figures := newTable(t, "restart", "Restarts", "Requests", "Not 200", "Counted in Redis")
	redis := testbed.StartRedis(t)
	var replicas [2]*replica
	for i := range replicas {
		replicas[i] = startReplica(t, redisAt(redis.Addr), patient, testbed.Env{"RLS_DRAIN_DELAY": "2s"})
	}
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	envoy := testbed.StartEnvoy(t, testbed.RepoFile(t, "e2e/reliability/testdata/envoy.yaml"), testbed.Clusters{
		"backend":   {backend.Listener.Addr().String()},
		"ratelimit": {replicas[0].GRPCAddr, replicas[1].GRPCAddr},
	})
	awaitBoth := func() {
		testbed.Eventually(t, "Envoy to use both replicas", func() bool { return envoy.Stat("cluster.ratelimit.membership_healthy") == 2 })
		dwell()
	}
	awaitBoth()

	var (
		requests, failures atomic.Int64
		senders            sync.WaitGroup
	)
	running, stop := context.WithCancel(t.Context())
	defer senders.Wait()
	defer stop()
	rate, _ := pace()
	const connections = 2 // as many as the default client keeps open
	for range connections {
		senders.Go(func() {
			for ; running.Err() == nil; time.Sleep(connections * time.Second / time.Duration(rate)) {
				resp, err := http.Get(envoy.URL)
				if err != nil {
					t.Error(err)
					return
				}
				resp.Body.Close()
				if requests.Add(1); resp.StatusCode != http.StatusOK {
					failures.Add(1)
				}
			}
		})
	}
	for _, r := range replicas {
		equal(t, "exit code", r.Stop(), 0)
		r.Start()
		awaitBoth()
	}
	stop()
	senders.Wait()

	counted := replicas[0].usedInRedis(ample("envoy"))
	equal(t, "answers other than 200", failures.Load(), 0)
	equal(t, "requests counted", counted, int(requests.Load()))
	figures.add(len(replicas), requests.Load(), failures.Load(), counted)
}
