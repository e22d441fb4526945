package fallback_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// awaitLoss waits until the replica has noticed that Redis lost data, and can restore it.
func (r replica) awaitLoss(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, "the loss to be noticed", func() bool {
		return r.count(t, "ratelimit_redis_data_losses_total") > 0 && r.remote.Reachable(limiter.Key{})
	})
}

func TestARefundThatComesBeforeTheRestoreCounts(t *testing.T) {
	for _, a := range budgeted {
		f, l := newFleet(1), quota(a, 100)
		storetest.Call(t, f.replicas[0], storetest.Spend("a", l, 60))
		f.wait(time.Second)
		f.shared = memory.New(memory.Options{Clock: func() time.Time { return f.now }})
		storetest.Call(t, f.replicas[0], storetest.Refund("a", l, 25))
		f.wait(time.Second)
		f.replicas[0].CatchUp(t.Context())
		assert.EqualValues(t, 65, storetest.Remaining(t, f.shared, "a", l), a.String())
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
		f.shared = memory.New(memory.Options{Clock: func() time.Time { return f.now }})
		for _, r := range f.replicas {
			f.wait(time.Minute)
			storetest.Remaining(t, r, "a", l)
		}
		assert.EqualValues(t, 65, storetest.Remaining(t, f.shared, "a", l), a.String())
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
