package fallback_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/redis"
	"github.com/envoy-rls/envoy-rls/internal/store"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// A replica is a fallback in front of a real Redis.
type replica struct {
	*fallback.Store
	remote  *redis.Store
	metrics *prometheus.Registry
}

func startReplica(t *testing.T, e redis.Endpoint, o fallback.Options) replica {
	r := replica{metrics: prometheus.NewRegistry()}
	var err error
	r.remote, err = redis.Connect(t.Context(), redis.Options{
		Endpoint: e, MaxWait: 20 * time.Second, Registerer: r.metrics, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	o.Registerer, o.Losses = r.metrics, store.NewLosses(slog.New(slog.DiscardHandler), r.metrics)
	r.Store = fallback.New(r.remote, o)
	t.Cleanup(func() {
		r.Close(t.Context())
		_ = r.remote.Close()
	})
	return r
}

// count returns the sum of a counter's series.
func (r replica) count(t *testing.T, name string) float64 {
	families, err := r.metrics.Gather()
	require.NoError(t, err)
	metrics := testbed.Metrics{}
	for _, f := range families {
		metrics[f.GetName()] = f
	}
	require.True(t, metrics.Has(name), "no metric %s", name)
	return metrics.Sum(name)
}

func at(server *testbed.Redis) redis.Endpoint { return redis.Endpoint{Addrs: []string{server.Addr}} }

// outage makes Redis refuse every write, keeping its data, until the returned
// function is called. Both return once the replicas have noticed.
func outage(t *testing.T, server *testbed.Redis, key limiter.Key, replicas ...replica) (end func()) {
	set := func(maxmemory string, reachable bool) {
		server.Client().ConfigSet(t.Context(), "maxmemory", maxmemory)
		for _, r := range replicas {
			testbed.Eventually(t, "the breaker to move", func() bool { return r.remote.Reachable(key) == reachable })
		}
	}
	set("1", false)
	return func() { set("0", true) }
}

// quota returns a limit that neither refills nor turns over during a test.
func quota(a limiter.Algorithm, requests uint64) limiter.Limit {
	return limiter.Limit{Requests: requests, Unit: limiter.Year, Multiplier: 10, Algorithm: a}.WithDefaults(0)
}

var budgeted = []limiter.Algorithm{limiter.SlidingWindow, limiter.FixedWindow, limiter.TokenBucket, limiter.SlidingLog}

// A shiftedClock stands still at a distance from the time of its first reading.
type shiftedClock struct{ start, shift atomic.Int64 }

func (c *shiftedClock) now() time.Time {
	c.start.CompareAndSwap(0, time.Now().UnixNano())
	return time.Unix(0, c.start.Load()+c.shift.Load())
}

func TestAnOutageStartsFromWhatRedisSaidAndIsWrittenBack(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	a, b := startReplica(t, at(server), fallback.Options{}), startReplica(t, at(server), fallback.Options{})
	testbed.Eventually(t, "the replicas to count each other", func() bool { return a.remote.Replicas() == 2 && b.remote.Replicas() == 2 })
	a.CatchUp(t.Context())
	b.CatchUp(t.Context())
	for _, algorithm := range budgeted {
		l := quota(algorithm, 20)
		storetest.Passes(t, a, 20, storetest.Spend("spent", l, 1))
		storetest.Passes(t, b, 8, storetest.Spend("half", l, 1))
		storetest.Passes(t, a, 1, storetest.Spend("half", l, 1))
		storetest.Passes(t, a, 1, storetest.Spend("refunded", l, 10))
	}

	end := outage(t, server, limiter.Key{}, a, b)
	for _, algorithm := range budgeted {
		l, name := quota(algorithm, 20), algorithm.String()
		assert.EqualValues(t, 0, storetest.Passes(t, a, 5, storetest.Spend("spent", l, 1)), name+": passes of a spent caller")
		assert.EqualValues(t, 6, storetest.Passes(t, a, 20, storetest.Spend("half", l, 1)), name+": passes with 11 left for two")
		storetest.Passes(t, a, 3, storetest.Spend("new", l, 1))
		storetest.Passes(t, b, 4, storetest.Spend("new", l, 1))
		storetest.Passes(t, a, 1, storetest.Spend("reported", l, 15))
		storetest.Passes(t, a, 1, storetest.Refund("reported", l, 3))
		storetest.Passes(t, a, 1, storetest.Spend("refunded", l, 1))
		storetest.Passes(t, a, 1, storetest.Refund("refunded", l, 4))
	}
	end()

	reader := startReplica(t, at(server), fallback.Options{Policy: fallback.Error})
	for _, algorithm := range budgeted {
		for caller, want := range map[string]uint64{"spent": 0, "half": 5, "new": 13, "reported": 8, "refunded": 13} {
			testbed.Eventually(t, algorithm.String()+": "+caller+" to have "+strconv.Itoa(int(want)), func() bool {
				return storetest.Remaining(t, reader, caller, quota(algorithm, 20)) == want
			})
		}
	}
}

func TestHitsWhoseWindowHasPassedAreNotWrittenBack(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	clock := new(shiftedClock)
	r := startReplica(t, at(server), fallback.Options{Clock: clock.now})

	end := outage(t, server, limiter.Key{}, r)
	clock.shift.Store(int64(-3 * time.Hour))
	for _, a := range budgeted {
		assert.EqualValues(t, 5, storetest.Passes(t, r, 9, storetest.Spend("a", storetest.Limit(a, 5, time.Hour), 1)), a.String()+": passes")
	}
	clock.shift.Store(0)
	end()
	for _, a := range budgeted {
		assert.EqualValues(t, 5, storetest.Remaining(t, r, "a", storetest.Limit(a, 5, time.Hour)), a.String()+": remaining")
	}
}

// stumbling is a real Redis to which a number of attempts are not sent.
type stumbling struct {
	*redis.Store
	failures atomic.Int32
	checks   atomic.Int64 // in all attempts
}

func (s *stumbling) Apply(ctx context.Context, call []limiter.Check, results []limiter.Result) error {
	s.checks.Add(int64(len(call)))
	if s.failures.Add(-1) >= 0 {
		late, cancel := context.WithDeadline(ctx, time.Unix(0, 0))
		defer cancel()
		ctx = late
	}
	return s.Store.Apply(ctx, call, results)
}

func TestAHitThatCouldNotBeWrittenBackGoesAheadOfItsCallersNextCall(t *testing.T) {
	remote := &stumbling{Store: startReplica(t, at(testbed.StartRedis(t)), fallback.Options{}).remote}
	store := fallback.New(remote, fallback.Options{})
	defer store.Close(t.Context())
	for _, a := range budgeted {
		remote.failures.Store(2) // the first call, and then the writing back of its hit
		assert.EqualValues(t, 5, storetest.Passes(t, store, 9, storetest.Spend("a", quota(a, 5), 1)), a.String()+": passes")
	}
}

func TestLateCallsDoNotPileUpEachOthersHits(t *testing.T) {
	const calls = 1000
	remote := &stumbling{Store: startReplica(t, at(testbed.StartRedis(t)), fallback.Options{}).remote}
	store := fallback.New(remote, fallback.Options{})
	defer store.Close(t.Context())
	late, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	l := quota(limiter.FixedWindow, calls+5)
	for range calls {
		_ = store.Apply(late, []limiter.Check{storetest.Spend("a", l, 1)}, make([]limiter.Result, 1)) // only the error policy fails
	}
	assert.EqualValues(t, true, remote.checks.Load() <= 3*calls, "at most three checks were attempted for each call")
	testbed.Eventually(t, "the hits to be written back", func() bool { return storetest.Remaining(t, store, "a", l) == 5 })
}

func TestPolicies(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	replicas := map[fallback.Policy]replica{}
	for _, p := range []fallback.Policy{fallback.Allow, fallback.Deny, fallback.Error} {
		replicas[p] = startReplica(t, at(server), fallback.Options{Policy: p})
	}
	l := quota(limiter.FixedWindow, 30)
	l.Charge = limiter.ChargeReported
	storetest.Call(t, replicas[fallback.Allow], storetest.Spend("a", l, 1))
	end := outage(t, server, limiter.Key{}, replicas[fallback.Allow], replicas[fallback.Deny], replicas[fallback.Error])

	assert.EqualValues(t, 15, storetest.Passes(t, replicas[fallback.Allow], 15, storetest.Spend("a", l, 1)), "allow: passes")
	storetest.Call(t, replicas[fallback.Allow], storetest.Refund("a", l, 1))
	assert.EqualValues(t, 0, storetest.Passes(t, replicas[fallback.Deny], 5, storetest.Spend("a", l, 1)), "deny: passes")
	for p, r := range replicas {
		err := r.Apply(t.Context(), []limiter.Check{storetest.Spend("a", l, 2)}, make([]limiter.Result, 1))
		assert.EqualValues(t, p == fallback.Error, err != nil, p.String()+": fails")
	}
	end()
	testbed.Eventually(t, "what was served and the three reported costs to arrive", func() bool { return storetest.Remaining(t, replicas[fallback.Error], "a", l) == 30-15-6 })
}

func TestACostReportedPastItsDeadlineIsRecorded(t *testing.T) {
	r := startReplica(t, at(testbed.StartRedis(t)), fallback.Options{})
	l := quota(limiter.SlidingWindow, 1000)
	ctx, cancel := context.WithDeadline(t.Context(), time.Now().Add(-time.Second))
	defer cancel()
	if err := r.Apply(ctx, []limiter.Check{storetest.Spend("a", l, 700)}, make([]limiter.Result, 1)); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "the cost to arrive", func() bool { return storetest.Remaining(t, r, "a", l) == 300 })
}

func TestADeadShardAffectsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 3, 0)
	r := startReplica(t, redis.Endpoint{Addrs: cluster.Addrs(), Cluster: true}, fallback.Options{})
	cluster.Nodes[0].Kill()

	l := quota(limiter.SlidingWindow, 10)
	callers := map[bool]string{}
	testbed.Eventually(t, "one shard to be given up", func() bool {
		for i := range 50 {
			callers[r.remote.Reachable(storetest.Spend(strconv.Itoa(i), l, 1).Key)] = strconv.Itoa(i)
		}
		return callers[false] != ""
	})
	for i := 0; !r.remote.Reachable(storetest.Spend(callers[true], l, 1).Key); i++ {
		callers[true] = strconv.Itoa(i)
	}
	live, dead := storetest.Spend(callers[true], l, 1), storetest.Spend(callers[false], quota(limiter.SlidingWindow, 3), 1)

	assert.EqualValues(t, 3, storetest.Passes(t, r, 5, live, dead), "passes over both shards")
	assert.EqualValues(t, 7, storetest.Passes(t, r, 9, live), "passes on the live shard")
	assert.EqualValues(t, 5, r.count(t, "ratelimit_store_fallback_decisions_total"), "fallback decisions")
}
