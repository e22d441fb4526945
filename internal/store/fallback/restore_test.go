package fallback_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/redis"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// awaitLoss waits until the replica has noticed that Redis lost data, and can restore it.
func (r replica) awaitLoss(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, "the loss to be noticed", func() bool {
		return r.count(t, "ratelimit_redis_data_losses_total") > 0 && r.remote.Reachable(limiter.Key{})
	})
}

// settle waits until each replica has noticed any loss, restored it, and made the corrections that it owes.
func settle(t *testing.T, replicas ...replica) {
	t.Helper()
	for _, r := range replicas {
		testbed.Eventually(t, "a replica to catch up", func() bool {
			return r.remote.Flush(t.Context()) == nil && r.FlushMeters(t.Context()) == nil && r.remote.Flush(t.Context()) == nil
		})
	}
}

func TestARefundThatComesBeforeTheRestoreCounts(t *testing.T) {
	for _, a := range budgeted {
		f, l := newFleet(1), quota(a, 100)
		storetest.Call(t, f.replicas[0], storetest.Spend("a", l, 60))
		f.wait(time.Second)
		f.loseData()
		storetest.Call(t, f.replicas[0], storetest.Refund("a", l, 25))
		f.wait(time.Second)
		f.replicas[0].CatchUp(t.Context())
		assert.EqualValues(t, 65, storetest.Remaining(t, f.shared, "a", l), a.String())
	}
}

func TestARefundBeforeTheRestoreCountsOnceBesideNewHits(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	holder, other := startReplica(t, at(server), fallback.Options{Manual: true}), startReplica(t, at(server), fallback.Options{Manual: true})
	call := func(r replica, kind limiter.Kind, cost float64) {
		for _, a := range budgeted {
			checks := storetest.Metered(a.String(), quota(a, 100), cost)
			checks[0].Kind, checks[1].Kind = kind, kind
			storetest.Call(t, r, checks...)
		}
	}
	call(holder, limiter.Spend, 60)
	server.Restart()
	settle(t, other)
	call(other, limiter.Spend, 20)
	call(other, limiter.Refund, 25)
	settle(t, holder)
	for _, a := range budgeted {
		assert.EqualValues(t, 45, storetest.Remaining(t, other.remote, a.String(), quota(a, 100)), a.String())
		assert.EqualValues(t, 55, storetest.Periods(t, other.remote, a.String(), quota(a, 100))[0].Used, "metered beside "+a.String())
	}
}

func TestAMeterIsRestoredOnceAndListedAgain(t *testing.T) {
	t.Parallel()
	server, l := testbed.StartRedis(t), quota(limiter.FixedWindow, 100)
	replicas := []replica{startReplica(t, at(server), fallback.Options{Manual: true}), startReplica(t, at(server), fallback.Options{Manual: true})}
	for _, r := range replicas {
		storetest.Call(t, r, storetest.Metered("a", l, 30)...)
	}
	server.Restart()
	for _, r := range replicas {
		r.awaitLoss(t)
		r.CatchUp(t.Context())
	}

	if periods := storetest.Periods(t, replicas[0].remote, "a", l); assert.Len(t, periods, 1) {
		assert.EqualValues(t, 60, periods[0].Used)
	}
	assert.Len(t, server.Client().Keys(t.Context(), "*meters:test*").Val(), 1, "lists of meters")
}

func TestAnAnswerThatWasOvertakenIsNoLoss(t *testing.T) {
	f, l := newFleet(1), quota(limiter.FixedWindow, 100)
	f.meanwhile = func() {
		f.wait(5 * time.Second)
		storetest.Call(t, f.replicas[0], storetest.Spend("a", l, 10))
	}
	storetest.Call(t, f.replicas[0], storetest.Spend("a", l, 1))
	f.replicas[0].CatchUp(t.Context())
	assert.EqualValues(t, 89, storetest.Remaining(t, f.shared, "a", l))
}

func TestALaterCopyWithLessOverrulesOneThatWasRestoredFirst(t *testing.T) {
	for _, a := range budgeted {
		f, l := newFleet(2), quota(a, 100)
		storetest.Call(t, f.replicas[0], storetest.Spend("a", l, 60))
		f.wait(time.Minute)
		storetest.Call(t, f.replicas[1], storetest.Refund("a", l, 25))
		f.loseData()
		for _, r := range f.replicas {
			f.wait(time.Minute)
			storetest.Remaining(t, r, "a", l)
		}
		assert.EqualValues(t, 65, storetest.Remaining(t, f.shared, "a", l), a.String())
	}
}

// Refunds make a later copy smaller than an older one, or as large, or empty.
func TestTheLatestCopyWinsWhicheverReplicaRestoresFirst(t *testing.T) {
	const refilled = 0.01 // the most that a bucket refills during a history
	seed := seedOf(t)
	for history := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, history))
		f, l := newFleet(2+random.IntN(3)), quota(budgeted[history%uint64(len(budgeted))], 1000)
		l.Charge = limiter.ChargeAdmitted
		used, steps := 0, []string{}
		call := func(replica int, kind limiter.Kind, cost int) {
			f.wait(time.Second)
			checks := storetest.Metered("a", l, float64(cost))
			checks[0].Kind, checks[1].Kind = kind, kind
			storetest.Call(t, f.replicas[replica], checks...)
			if kind == limiter.Refund {
				cost = -cost
			}
			used, steps = used+cost, append(steps, fmt.Sprintf("%+d at %d", cost, replica))
		}
		for loss := range 3 {
			for range random.IntN(6) {
				if replica, cost := random.IntN(f.size), 1+random.IntN(2); cost <= used && random.IntN(3) > 0 {
					call(replica, limiter.Refund, cost)
				} else {
					call(replica, limiter.Spend, cost)
				}
			}
			f.loseData()
			steps = append(steps, "loss")
			for _, replica := range random.Perm(f.size) {
				if other, cost := random.IntN(f.size), 1+random.IntN(2); random.IntN(4) == 0 {
					call(other, limiter.Spend, cost)
				} else if cost <= used && random.IntN(3) == 0 {
					call(other, limiter.Refund, cost)
				}
				call(replica, limiter.Peek, 0)
			}
			metered := 0.0
			for _, p := range storetest.Periods(t, f.shared, "a", l) {
				metered += p.Used
			}
			r := storetest.Call(t, f.shared, storetest.Peek("a", l))[0]
			require.InDelta(t, used, r.Usage.Hits(&l, r.At), refilled, "%v, after loss %d: %q", l.Algorithm, loss, steps)
			require.EqualValues(t, used, metered, "metered, after loss %d: %q", loss, steps)
		}
	}
}

func TestAnEmptyCopyOverrulesAnOlderOneInRedis(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	older, later := startReplica(t, at(server), fallback.Options{Manual: true}), startReplica(t, at(server), fallback.Options{Manual: true})
	for _, a := range budgeted {
		storetest.Call(t, older, storetest.Spend("a", quota(a, 100), 60))
		storetest.Call(t, later, storetest.Refund("a", quota(a, 100), 60))
	}
	server.Restart()
	for _, r := range []replica{later, older} {
		r.awaitLoss(t)
		r.CatchUp(t.Context())
	}
	for _, a := range budgeted {
		assert.EqualValues(t, 100, storetest.Remaining(t, older.remote, "a", quota(a, 100)), a.String())
	}
}

// Behind a proxy a call goes in parts, and a part that admitted is given back when another refuses.
func TestAChargeThatWasGivenBackIsNotRestored(t *testing.T) {
	testbed.SkipIfShort(t, "Envoy's Redis proxy")
	t.Parallel()
	proxy := testbed.StartEnvoyRedisProxy(t, 2, testbed.RedisProxyOptions{HashTags: true})
	r := startReplica(t, redis.Endpoint{Addrs: []string{proxy.Addr}}, fallback.Options{Manual: true})
	own, spent := quota(limiter.FixedWindow, 100), storetest.Spend("shared", quota(limiter.FixedWindow, 1), 1)
	storetest.Call(t, r, spent)
	const callers = 20
	for i := range callers {
		require.Zero(t, storetest.Passes(t, r, 1, storetest.Spend(strconv.Itoa(i), own, 1), spent))
	}
	for _, shard := range proxy.Shards {
		shard.Restart()
	}
	r.awaitLoss(t)
	for i := range callers {
		caller := strconv.Itoa(i)
		testbed.Eventually(t, "Redis to answer", func() bool {
			return storetest.Call(t, r, storetest.Peek(caller, own))[0].Source == limiter.Decided
		})
		assert.EqualValues(t, 100, storetest.Remaining(t, r, caller, own), "left of caller %d", i)
	}
}

// The counter begins after the first loss, and the second brings back an older copy of it.
func TestASecondLossSoonAfterTheFirstIsRestoredToo(t *testing.T) {
	t.Parallel()
	server, l := testbed.StartRedis(t), quota(limiter.FixedWindow, 100)
	replicas := []replica{startReplica(t, at(server), fallback.Options{Manual: true}), startReplica(t, at(server), fallback.Options{Manual: true})}
	server.Restart()
	for _, r := range replicas {
		r.awaitLoss(t)
	}
	storetest.Call(t, replicas[0], storetest.Spend("a", l, 10))
	require.NoError(t, server.Client().Save(t.Context()).Err())
	for _, r := range replicas {
		storetest.Call(t, r, storetest.Spend("a", l, 20))
	}

	server.Kill()
	server.StartFromSnapshot()
	settle(t, replicas...)
	assert.EqualValues(t, 50, storetest.Remaining(t, replicas[0].remote, "a", l))
}

// Behind a proxy each partition shows a loss by itself, and one that was just used is not yet due for a look.
func TestAStoppingReplicaLooksForALossInEveryPartition(t *testing.T) {
	testbed.SkipIfShort(t, "Envoy's Redis proxy")
	t.Parallel()
	proxy := testbed.StartEnvoyRedisProxy(t, 1, testbed.RedisProxyOptions{HashTags: true})
	r, l := startReplica(t, redis.Endpoint{Addrs: []string{proxy.Addr}}, fallback.Options{Manual: true}), quota(limiter.FixedWindow, 100)
	const callers = 20
	for i := range callers {
		storetest.Call(t, r, storetest.Spend(strconv.Itoa(i), l, 60))
	}
	proxy.Shards[0].Restart()
	r.remote.Drain(t.Context())
	r.Close(t.Context())
	for i := range callers {
		assert.EqualValues(t, 40, storetest.Remaining(t, r.remote, strconv.Itoa(i), l), "left of caller %d", i)
	}
}

func TestAReplicaRestoresBeforeItStops(t *testing.T) {
	t.Parallel()
	for name, interrupted := range map[string]bool{"before a sweep": false, "during a sweep": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, l := testbed.StartRedis(t), quota(limiter.FixedWindow, 100)
			r := startReplica(t, at(server), fallback.Options{Manual: true})
			storetest.Call(t, r, storetest.Spend("a", l, 60))
			server.Restart()
			r.awaitLoss(t)
			if interrupted {
				stopped, stop := context.WithCancel(t.Context())
				stop()
				r.CatchUp(stopped)
			}
			r.Close(t.Context())
			assert.EqualValues(t, 40, storetest.Remaining(t, r.remote, "a", l))
			assert.Zero(t, r.count(t, "ratelimit_store_lost_hits_total"), "hits reported as lost")
		})
	}
}

func TestAReplicaReportsWhatItHadNoTimeToRestore(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	r := startReplica(t, at(server), fallback.Options{Manual: true})
	storetest.Call(t, r, storetest.Spend("a", quota(limiter.FixedWindow, 100), 60))
	storetest.Call(t, r, storetest.Spend("brief", limiter.Limit{Requests: 100, Unit: limiter.Minute}.WithDefaults(limiter.SlidingWindow), 5))
	server.Restart()
	r.awaitLoss(t)

	tooLate, cancel := context.WithCancel(t.Context())
	cancel()
	r.Close(tooLate)
	assert.EqualValues(t, 60, r.count(t, "ratelimit_store_lost_hits_total"))
}

// The counter begins after the idle replica's last answer, and Redis returns with an older copy of it.
func TestAnIdleReplicasWriteDoesNotHideALoss(t *testing.T) {
	t.Parallel()
	server, l := testbed.StartRedis(t), quota(limiter.FixedWindow, 100)
	busy := startReplica(t, at(server), fallback.Options{Manual: true})
	idle := startReplica(t, at(server), fallback.Options{Manual: true})
	storetest.Remaining(t, idle, "another", l)
	storetest.Call(t, busy, storetest.Spend("a", l, 10))
	require.NoError(t, server.Client().Save(t.Context()).Err())
	storetest.Call(t, busy, storetest.Spend("a", l, 50))

	server.Kill()
	testbed.Eventually(t, "the outage to be noticed", func() bool { return !idle.remote.Reachable(limiter.Key{}) })
	server.StartFromSnapshot()
	busy.awaitLoss(t)
	testbed.Eventually(t, "the idle replica to use Redis again", func() bool { return idle.remote.Reachable(limiter.Key{}) })
	storetest.Call(t, idle, storetest.Spend("a", l, 1))
	assert.EqualValues(t, 89, storetest.Remaining(t, idle, "a", l), "in the older copy")
	busy.CatchUp(t.Context())
	assert.EqualValues(t, 39, storetest.Remaining(t, idle, "a", l))
}
