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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	assert.Zero(t, len(answers), "calls answered before health failed")
	redis.Thaw()
	for range calls {
		require.NoError(t, <-answers)
	}
	assert.Zero(t, r.Wait(), "exit code")
	assert.Equal(t, calls, startReplica(t, redisAt(redis.Addr), longWait).usedInRedis(ample("a")), "hits counted")
}

func TestShutdownWritesBackWhatRedisHasNotSeen(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Kill()
	r := startReplica(t, redisAt(redis.Addr), longWait)
	callers := crowd(quota, "unsent")
	r.admits(1, callers...)
	redis.Restart()
	r.awaitUp()
	assert.Zero(t, r.Stop(), "exit code")
	assert.Equal(t, len(callers), startReplica(t, redisAt(redis.Addr), longWait).usedInRedis(callers...), "hits counted")
}

func TestShutdownWritesBackToARedisThatIsTooSlowForCalls(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	proxy := testbed.StartProxy(t, redis.Addr)
	r := startReplica(t, redisAt(proxy.Addr), halfSecondWait)
	traffic := r.startTraffic()
	proxy.Delay(30 * time.Millisecond)
	newcomer := r.limitsANewcomer()
	traffic.stop()

	assert.Zero(t, r.Stop(), "exit code")
	assert.NotContains(t, r.Logs(), usageWasLost)
	assert.Equal(t, quotaLimit, startReplica(t, redisAt(redis.Addr), longWait).usedInRedis(newcomer), "hits counted")
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	var replicas [2]*replica
	for i := range replicas {
		replicas[i] = startReplica(t, redisAt(redis.Addr), longWait, testbed.Env{"RLS_DRAIN_DELAY": "2s"})
	}
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	envoy := testbed.StartEnvoy(t, testbed.RepoFile(t, "e2e/reliability/testdata/envoy.yaml"), testbed.Clusters{
		"backend":   {backend.Listener.Addr().String()},
		"ratelimit": {replicas[0].GRPCAddr, replicas[1].GRPCAddr},
	})
	awaitBoth := func() {
		testbed.Eventually(t, "Envoy to use both replicas", func() bool { return envoy.Stat("cluster.ratelimit.membership_healthy") == 2 })
	}
	awaitBoth()

	var (
		requests, failures atomic.Int64
		senders            sync.WaitGroup
	)
	running, stop := context.WithCancel(t.Context())
	defer senders.Wait()
	defer stop()
	const connections = 2 // as many as the default client keeps open
	for range connections {
		senders.Go(func() {
			for ; running.Err() == nil; time.Sleep(20 * time.Millisecond) {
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
		assert.Zero(t, r.Stop(), "exit code")
		r.Start()
		awaitBoth()
		testbed.Eventually(t, "the new process to get calls", func() bool { return r.metric("ratelimit_service_total_requests") >= 10 })
	}
	stop()
	senders.Wait()

	counted := replicas[0].usedInRedis(ample("envoy"))
	assert.Zero(t, failures.Load(), "answers other than 200")
	assert.Equal(t, int(requests.Load()), counted, "requests counted")
}
