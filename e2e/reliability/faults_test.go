package reliability

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// An outage is a fault, and the signs by which its course is timed.
type outage struct {
	name      string
	begin     func()
	detected  func() bool
	returned  func() bool // ends the fault, or reports whether it has ended
	recovered func() bool
}

func newOutageTable(t *testing.T, name string) *table {
	return newTable(t, name, "Fault", "Calls", "Inside 20 ms, all", "Inside 20 ms, once detected", "Detected after", "Back on Redis after")
}

// endure takes the replica through an outage under steady traffic.
func (r *replica) endure(o outage, figures *table) results {
	t := r.t
	stop := r.startTraffic()
	dwell()
	began := time.Now()
	o.begin()
	testbed.Eventually(t, "the fault to be detected", o.detected)
	detected := time.Now()
	testbed.Eventually(t, "Redis to return", o.returned)
	returned := time.Now()
	testbed.Eventually(t, "the server to use Redis again", o.recovered)
	back := time.Since(returned)
	dwell()
	all := stop()

	equal(t, "healthy", r.Healthy(), true)
	inTime := all.since(detected).inTime()
	figures.add(o.name, len(all), all.inTime(), inTime, detected.Sub(began), back)
	target(t, inTime >= 0.99, "%v of answers came inside 20 ms, want 99%%", inTime)
	target(t, back <= 2*time.Second, "back on Redis after %v, want 2s", back)
	return all
}

// limitsANewcomer checks that a caller first seen in an outage gets exactly its quota.
// Its calls have Envoy's deadline, since for more patient ones a slow Redis is good enough.
// If a stall of the machine makes one late, it tries another caller.
func (r *replica) limitsANewcomer() (newcomer caller) {
	tries, admitted := 0, 0
	testbed.Eventually(r.t, "a caller to be decided without Redis", func() bool {
		tries++
		newcomer, admitted = quota(tries), 0
		sent, wasDown := r.metric("ratelimit_redis_calls_total"), r.down()
		for range quotaLimit + 10 {
			if ok, err := r.hitAsEnvoy(newcomer); err != nil {
				return false
			} else if ok {
				admitted++
			}
		}
		return wasDown && r.down() && r.metric("ratelimit_redis_calls_total") == sent
	})
	equal(r.t, "admitted of a caller first seen in the outage", admitted, quotaLimit)
	return newcomer
}

func TestLimitsHoldWhileRedisFails(t *testing.T) {
	t.Parallel()
	figures := newOutageTable(t, "faults")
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
				return func() { must(t, redis.Client().ConfigSet(t.Context(), "maxmemory", bytes).Err()) }
			}
			return redis.Addr, limit("1"), limit("0")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr, begin, end := prepare(t, testbed.StartRedis(t))
			r := startReplica(t, redisAt(addr), lenient())
			var newcomer caller
			var mended time.Time
			all := r.endure(outage{name: name, begin: begin, detected: r.down, recovered: r.up, returned: func() bool {
				dwell()
				newcomer = r.limitsANewcomer()
				mended = time.Now()
				end()
				return true
			}}, figures)
			equal(t, "calls admitted on a spent quota", all.before(mended).offences(), 0)
			r.awaitUsed(quotaLimit, newcomer)
			target(t, strings.Count(r.Logs(), wentDown) == 1, "Redis was given up more than once:\n%s", r.Logs())
		})
	}

	t.Run("Stripped of its scripts", func(t *testing.T) {
		t.Parallel()
		redis := testbed.StartRedis(t)
		r := startReplica(t, redisAt(redis.Addr))
		stop := r.startTraffic()
		const flushes = 5
		for range flushes {
			must(t, redis.Client().ScriptFlush(t.Context()).Err())
			r.admits(1, quota("steady"))
			dwell()
		}
		all := stop()
		equal(t, "calls admitted on a spent quota", all.offences(), 0)
		r.awaitUsed(flushes, quota("steady"))
		figures.add("Stripped of its scripts", len(all), all.inTime(), "-", "-", "-")
		target(t, all.inTime() >= 0.99, "%v of answers came inside 20 ms, want 99%%", all.inTime())
		target(t, !strings.Contains(r.Logs(), wentDown), "Redis was given up:\n%s", r.Logs())
	})
}

const wentDown, cameBack = "Redis is unavailable", "Redis is available again"

func TestEachChangeOfStateIsOneLogLine(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	r := startReplica(t, redisAt(redis.Addr), patient)
	testbed.Eventually(t, "the start to be logged", func() bool { return strings.Contains(r.Logs(), "msg=serving") })
	start := len(r.Logs())
	for range 2 {
		redis.Kill()
		r.admits(50, ample("a"))
		r.awaitDown()
		dwell()
		redis.Restart()
		r.awaitUp()
		r.admits(50, ample("a"))
	}
	r.Kill()

	want := []string{wentDown, cameBack, wentDown, cameBack}
	lines := strings.Split(strings.TrimSpace(r.Logs()[start:]), "\n")
	if len(lines) != len(want) {
		t.Fatalf("two outages logged %d lines, want %d", len(lines), len(want))
	}
	for i, line := range lines {
		if !strings.Contains(line, want[i]) || !strings.Contains(line, redis.Addr) {
			t.Errorf("line %d is %q, want %q and the address", i, line, want[i])
		}
	}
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
			r := startReplica(t, redisAt(redis.Addr), patient, testbed.Env{"RLS_ON_STORE_FAILURE": policy})
			r.exhaust(offender)
			redis.Kill()
			r.awaitDown()
			time.Sleep(time.Second) // a refusal is remembered this long, under any policy

			sent := r.metric("ratelimit_redis_calls_total")
			for c, wantAdmitted := range map[caller]bool{quota("fresh"): want.fresh, offender: want.spent} {
				admitted, err := r.hit(t.Context(), c)
				equal(t, c.name+" admitted", admitted, wantAdmitted)
				equal(t, c.name+"'s status", status.Code(err), want.code)
			}
			equal(t, "calls sent to Redis", r.metric("ratelimit_redis_calls_total"), sent)
			equal(t, "healthy", r.Healthy(), true)

			redis.Restart()
			r.awaitUp()
			equal(t, "admitted afterwards", r.admits(quotaLimit+1, quota("later")), quotaLimit)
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
	waits := make([]time.Duration, senders)
	for s := range senders {
		calls.Go(func() {
			for i := range each {
				start := time.Now()
				if _, err := r.hit(t.Context(), ample(s*each+i)); err != nil {
					t.Error(err)
					return
				}
				waits[s] = max(waits[s], time.Since(start))
			}
		})
	}
	calls.Wait()
	equal(t, "calls decided in process", r.fallbacks() >= senders*each, true)
	testbed.Eventually(t, "the goroutines to end", func() bool { return r.metric("go_goroutines") <= idle+20 })
	const floor = 128 << 20 // which the server holds and never touches
	if heap := r.metric("go_memstats_heap_inuse_bytes") - floor; heap > 80<<20 {
		t.Errorf("the heap holds %d MiB", heap>>20)
	}
	longest := slices.Max(waits)
	t.Logf("the longest call took %v", longest)
	target(t, longest < 200*time.Millisecond, "a call took %v, though it waits 100ms for Redis", longest)
}

// https://github.com/envoyproxy/ratelimit/issues/1143
func TestRedisMayStartLate(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	redis.Kill()
	r := startReplica(t, redisAt(redis.Addr), patient)
	equal(t, "exit code of a replica stopped while it waits", startReplica(t, redisAt(redis.Addr)).Stop(), 0)
	equal(t, "admitted without Redis", r.admits(quotaLimit+10, offender), quotaLimit)

	time.Sleep(5 * time.Second)
	redis.Restart()
	r.awaitUsed(quotaLimit, offender)
}

// https://github.com/envoyproxy/ratelimit/issues/322
func TestMetricsTellASlowRedisFromASlowServer(t *testing.T) {
	t.Parallel()
	const delay = 30 * time.Millisecond
	proxy := testbed.StartProxy(t, testbed.StartRedis(t).Addr)
	proxy.Delay(delay)
	r := startReplica(t, redisAt(proxy.Addr), patient)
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
	equal(t, "timeouts without deadlines", r.metric("ratelimit_redis_timeouts_total"), 0)

	stop := r.startTraffic()
	testbed.Eventually(t, "timeouts to be counted", func() bool { return r.metric("ratelimit_redis_timeouts_total") > 0 })
	stop()
}
