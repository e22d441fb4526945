package fallback_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/redis"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// A lossyReplica can lose Redis's answers.
type lossyReplica struct {
	replica
	server *testbed.Redis
	link   *testbed.Proxy
}

var hundred = quota(limiter.FixedWindow, 100)

func startLossyReplica(t *testing.T, server *testbed.Redis) lossyReplica {
	link := testbed.StartProxy(t, server.Addr)
	return lossyReplica{startReplica(t, redis.Endpoint{Addrs: []string{link.Addr}}, fallback.Options{Manual: true}), server, link}
}

// callUnanswered makes a call whose answer is lost, and then runs meanwhile before the link is mended.
func (r lossyReplica) callUnanswered(t *testing.T, c limiter.Check, meanwhile ...func()) {
	r.link.CutReplies()
	storetest.Call(t, r, c)
	for _, run := range meanwhile {
		run()
	}
	r.link.Repoint(r.server.Addr)
}

// usedAfterStop stops the replica, which settles its doubts, and returns what Redis then holds of the caller "a".
func (r lossyReplica) usedAfterStop(t *testing.T) int {
	settle(t, r.replica)
	r.Close(t.Context())
	require.NoError(t, r.remote.Close())
	return 100 - int(storetest.Remaining(t, startReplica(t, at(r.server), fallback.Options{}), "a", hundred))
}

func TestACorrectionWhoseAnswerWasLostIsRestored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind limiter.Kind
		left uint64
	}{
		"give-back": {limiter.GiveBack, 65}, "refund": {limiter.Refund, 65}, "reset": {limiter.Reset, 100}, "record": {limiter.Record, 15},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, spend := startLossyReplica(t, testbed.StartRedis(t)), storetest.Spend("a", hundred, 60)
			charged := storetest.Call(t, r, spend)[0]
			r.callUnanswered(t, spend.Correction(c.kind, 25, limiter.Origin{At: charged.At}))
			settle(t, r.replica)

			r.server.Restart()
			settle(t, r.replica)
			assert.Equal(t, c.left, storetest.Remaining(t, r.remote, "a", hundred))
		})
	}
}

func TestARefundThatIsSentAgainAfterARestartCounts(t *testing.T) {
	t.Parallel()
	r := startLossyReplica(t, testbed.StartRedis(t))
	storetest.Call(t, r, storetest.Spend("a", hundred, 60))
	r.callUnanswered(t, storetest.Refund("a", hundred, 25), r.server.Restart)
	assert.Equal(t, 35, r.usedAfterStop(t))
}

func TestAnUnansweredRefundOnALostCounterCounts(t *testing.T) {
	t.Parallel()
	r := startLossyReplica(t, testbed.StartRedis(t))
	storetest.Call(t, r, storetest.Spend("a", hundred, 60))
	r.server.Restart()
	r.awaitLoss(t)
	r.callUnanswered(t, storetest.Refund("a", hundred, 25))
	assert.Equal(t, 35, r.usedAfterStop(t))
}

// chargePart charges 30 hits and then 10, and returns the give-back of those.
func (r lossyReplica) chargePart(t *testing.T) (giveBack limiter.Check) {
	storetest.Call(t, r, storetest.Spend("a", hundred, 30))
	part := storetest.Spend("a", hundred, 10)
	return part.Undo(&storetest.Call(t, r, part)[0])
}

func TestAGiveBackThatARestartCutsOffStillCounts(t *testing.T) {
	t.Parallel()
	r := startLossyReplica(t, testbed.StartRedis(t))
	giveBack := r.chargePart(t)
	r.server.Kill()
	storetest.Call(t, r, giveBack)
	r.server.Restart()
	assert.Equal(t, 30, r.usedAfterStop(t))
}

func TestARestartThatLosesNothingRepeatsNoGiveBack(t *testing.T) {
	t.Parallel()
	r := startLossyReplica(t, testbed.StartRedis(t))
	r.callUnanswered(t, r.chargePart(t))
	settle(t, r.replica)

	r.link.Repoint(testbed.FreeAddr(t)) // no write may come after the snapshot
	require.NoError(t, r.server.Client().Save(t.Context()).Err())
	r.server.Kill()
	r.server.StartFromSnapshot()
	r.link.Repoint(r.server.Addr)
	assert.Equal(t, 30, r.usedAfterStop(t))
}

// The first script after the loss overwrites the receipt that the next one checks.
func TestALossIsNoticedThoughTheScriptThatFoundItWasNotAnswered(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		info string // without INFO, a flush looks like a restart
		used int
	}{"restart": {"-info", 62}, "flush": {"+info", 2}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbed.StartRedis(t)
			require.NoError(t, server.Client().Do(t.Context(), "ACL", "SETUSER", "default", c.info).Err())
			r := startLossyReplica(t, server)
			holder := r.replica
			if name == "restart" {
				holder = startReplica(t, at(server), fallback.Options{Manual: true})
			}
			storetest.Call(t, holder, storetest.Spend("a", hundred, 60))

			require.NoError(t, server.Client().FlushAll(t.Context()).Err())
			r.callUnanswered(t, storetest.Peek("another", hundred))
			for range 2 {
				storetest.Call(t, r, storetest.Spend("a", hundred, 1))
				settle(t, r.replica)
			}
			settle(t, holder)
			assert.Equal(t, c.used, r.usedAfterStop(t))
		})
	}
}
