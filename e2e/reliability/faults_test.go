package reliability

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// An outage is a fault, and the signs that show how far it has come.
type outage struct {
	begin     func()
	detected  func() bool
	returned  func() bool // ends the fault, or reports whether it has ended
	recovered func() bool
}

// endure takes the replica through an outage under steady traffic.
func (r *replica) endure(o outage) results {
	t, traffic := r.t, r.startTraffic()
	o.begin()
	testbed.Eventually(t, "the fault to be detected", o.detected)
	traffic.await(30)
	testbed.Eventually(t, "Redis to return", o.returned)
	testbed.Eventually(t, "the server to use Redis again", o.recovered)
	traffic.await(30)
	assert.True(t, r.Healthy(), "healthy")
	return traffic.stop()
}

// limitsANewcomer checks that a caller first seen in an outage gets exactly its quota.
// Its calls have Envoy's deadline, since a call with a longer one would wait for a slow Redis.
// If a stall of the machine makes one late, it tries another caller, so it makes few calls.
func (r *replica) limitsANewcomer() (newcomer caller) {
	tries, admitted := 0, 0
	testbed.Eventually(r.t, "a caller to be decided without Redis", func() bool {
		tries++
		newcomer, admitted = quota(tries), 0
		sent, wasDown := r.metric("ratelimit_redis_calls_total"), r.down()
		for _, cost := range []int{quotaLimit / 2, quotaLimit/2 - 1, 1, 1, 1} {
			if ok, err := r.hitAsEnvoy(uint64(cost), newcomer); err != nil {
				return false
			} else if ok {
				admitted += cost
			}
		}
		return wasDown && r.down() && r.metric("ratelimit_redis_calls_total") == sent
	})
	assert.Equal(r.t, quotaLimit, admitted, "admitted of a caller first seen in the outage")
	return newcomer
}

func TestLimitsHoldWhileRedisFails(t *testing.T) {
	t.Parallel()
	type fault func(*testing.T, *testbed.Redis) (addr string, begin, end func())
	for name, prepare := range map[string]fault{
		"Frozen": func(_ *testing.T, redis *testbed.Redis) (string, func(), func()) {
			return redis.Addr, redis.Freeze, redis.Thaw
		},
		"Killed, then restarted empty": func(_ *testing.T, redis *testbed.Redis) (string, func(), func()) {
			return redis.Addr, redis.Kill, redis.Restart
		},
		"Slowed by 30 ms": func(t *testing.T, redis *testbed.Redis) (string, func(), func()) {
			proxy := testbed.StartProxy(t, redis.Addr)
			return proxy.Addr, func() { proxy.Delay(30 * time.Millisecond) }, proxy.Heal
		},
		"Out of memory": func(t *testing.T, redis *testbed.Redis) (string, func(), func()) {
			limit := func(bytes string) func() {
				return func() { require.NoError(t, redis.Client().ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
			}
			return redis.Addr, limit("1"), limit("0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr, begin, end := prepare(t, testbed.StartRedis(t))
			r := startReplica(t, redisAt(addr), halfSecondWait)
			var newcomer caller
			all := r.endure(outage{begin: begin, detected: r.down, recovered: r.up, returned: func() bool {
				newcomer = r.limitsANewcomer()
				end()
				return true
			}})
			assert.Zero(t, all.offences(), "calls admitted on a spent quota")
			r.awaitUsed(quotaLimit, newcomer)
		})
	}

	t.Run("Stripped of its scripts", func(t *testing.T) {
		t.Parallel()
		redis := testbed.StartRedis(t)
		r := startReplica(t, redisAt(redis.Addr))
		traffic := r.startTraffic()
		const flushes = 5
		for range flushes {
			require.NoError(t, redis.Client().ScriptFlush(t.Context()).Err())
			r.admits(1, quota("steady"))
			traffic.await(20)
		}
		all := traffic.stop()
		assert.Zero(t, all.offences(), "calls admitted on a spent quota")
		r.awaitUsed(flushes, quota("steady"))
	})
}

const wentDown, cameBack, usageWasLost = "Redis is unavailable", "Redis is available again", "usage was lost"

func TestEachChangeOfStateIsOneLogLine(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := startReplica(t, redisAt(redis.Addr), longWait)
	testbed.Eventually(t, "the start to be logged", func() bool { return strings.Contains(r.Logs(), "msg=serving") })
	start := len(r.Logs())
	for range 2 {
		redis.Kill()
		r.admits(50, ample("a"))
		r.awaitDown()
		r.admits(50, ample("a"))
		redis.Restart()
		r.awaitUp()
		r.admits(50, ample("a"))
		time.Sleep(time.Second) // losses within one second are logged as one
	}
	r.Kill()

	for _, message := range []string{wentDown + `" shard=` + redis.Addr, cameBack + `" shard=` + redis.Addr, "Redis has lost data"} {
		assert.Equal(t, 2, strings.Count(r.Logs()[start:], message), "lines that say: %s", message)
	}
	const ofExceptions = 3 // they cannot be read, are put back, and are read again
	assert.LessOrEqual(t, strings.Count(r.Logs()[start:], "\n"), 2*(3+ofExceptions), "lines for two outages")
}

// https://github.com/envoyproxy/ratelimit/issues/462
func TestEachPolicyDoesWhatItSays(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]struct {
		fresh, spent bool
		code         codes.Code
	}{
		"local": {fresh: true},
		"allow": {fresh: true, spent: true},
		"deny":  {},
		"error": {code: codes.Unavailable},
	} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			redis := testbed.StartRedis(t)
			r := startReplica(t, redisAt(redis.Addr), longWait, testbed.Env{"RLS_ON_STORE_FAILURE": policy})
			// No call is refused yet, since a refusal would be repeated from memory under any policy.
			require.Equal(t, quotaLimit, r.admits(quotaLimit, offender))
			redis.Kill()
			r.awaitDown()

			sent := r.metric("ratelimit_redis_calls_total")
			for c, wantAdmitted := range map[caller]bool{quota("fresh"): want.fresh, offender: want.spent} {
				admitted, err := r.hit(t.Context(), c)
				assert.Equal(t, wantAdmitted, admitted, c.name+" admitted")
				assert.Equal(t, want.code, status.Code(err), c.name+"'s status")
			}
			assert.Equal(t, sent, r.metric("ratelimit_redis_calls_total"), "calls sent to Redis")
			assert.True(t, r.Healthy(), "healthy")

			redis.Restart()
			r.awaitUp()
			assert.Equal(t, quotaLimit, r.admits(quotaLimit+1, quota("later")), "admitted afterwards")
		})
	}
}

// https://github.com/envoyproxy/ratelimit/pull/1188
func TestCallsWithoutADeadlineDoNotPileUpOnAFrozenRedis(t *testing.T) {
	t.Parallel()
	const senders, each = 100, 30
	redis := testbed.StartRedis(t)
	r := startReplica(t, redisAt(redis.Addr))
	r.usedInRedis(offender)
	idle := r.metric("go_goroutines")
	redis.Freeze()

	var calls sync.WaitGroup
	for s := range senders {
		calls.Go(func() {
			for i := range each {
				if _, err := r.hit(t.Context(), ample(s*each+i)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	calls.Wait()
	assert.GreaterOrEqual(t, r.fallbacks(), senders*each, "calls decided in process")
	testbed.Eventually(t, "the goroutines to end", func() bool { return r.metric("go_goroutines") <= idle+20 })
	const floor = 128 << 20 // which the server holds and never touches
	if heap := r.metric("go_memstats_heap_inuse_bytes") - floor; heap > 80<<20 {
		t.Errorf("the heap holds %d MiB", heap>>20)
	}
}

// https://github.com/envoyproxy/ratelimit/issues/1143
func TestRedisMayStartLate(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Kill()
	r := startReplica(t, redisAt(redis.Addr), longWait)
	assert.Zero(t, startReplica(t, redisAt(redis.Addr)).Stop(), "exit code of a replica stopped while it waits")
	assert.Equal(t, quotaLimit, r.admits(quotaLimit+10, offender), "admitted without Redis")

	r.awaitDown()
	redis.Restart()
	r.awaitUsed(quotaLimit, offender)
}

// https://github.com/envoyproxy/ratelimit/issues/322
func TestMetricsTellASlowRedisFromASlowServer(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	proxy.Delay(delay)
	r := startReplica(t, redisAt(proxy.Addr), longWait)
	r.admits(10, ample("a"))

	metrics := r.Metrics()
	seconds := func(name string) (sum float64) {
		for _, series := range metrics[name].GetMetric() {
			sum += series.GetHistogram().GetSampleSum()
		}
		return sum
	}
	inRedis, total := seconds("ratelimit_redis_round_trip_seconds"), seconds("ratelimit_service_response_time_seconds")
	if inRedis < 10*delay.Seconds() || inRedis > total {
		t.Errorf("ten calls took %vs in Redis and %vs in all", inRedis, total)
	}
	assert.Zero(t, r.metric("ratelimit_redis_timeouts_total"), "timeouts without deadlines")

	traffic := r.startTraffic()
	testbed.Eventually(t, "timeouts to be counted", func() bool { return r.metric("ratelimit_redis_timeouts_total") > 0 })
	traffic.stop()
}
