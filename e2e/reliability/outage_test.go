package reliability

import (
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

const briefWindow = 10 * time.Second

// https://github.com/Kuadrant/limitador/pull/288
func TestThreeReplicasShareLimitsThroughALongOutage(t *testing.T) {
	t.Parallel()
	const n = 3
	figures := newTable(t, "outage", "Caller", "Used before", "Admitted in the outage", "Bound", "Left afterwards")
	redis := testbed.StartRedis(t)
	proxy := testbed.StartProxy(t, redis.Addr)
	var replicas [n]*replica
	for i := range replicas {
		replicas[i] = startReplica(t, redisAt(proxy.Addr), patient)
	}
	for _, r := range replicas {
		testbed.Eventually(t, "the replicas to count each other", func() bool { return r.metric("ratelimit_replicas") == n })
	}

	shareOf := func(left int) int { return (left + n - 1) / n }
	callers := []struct {
		name                   string
		before, seenBy, rounds int // each round is one call to every replica
		bound, admitted        int
	}{
		{name: "New", rounds: 50, bound: n * shareOf(quotaLimit)},
		{name: "Seen by all", before: 40, seenBy: n, rounds: 50, bound: n * shareOf(quotaLimit-40)},
		{name: "Seen by all, within its quota", before: 40, seenBy: n, rounds: 10, bound: n * shareOf(quotaLimit-40)},
		{name: "Spent, seen by all", before: quotaLimit, seenBy: n, rounds: 50},
		{name: "Spent, seen by one", before: quotaLimit, seenBy: 1, rounds: 50, bound: (n - 1) * shareOf(quotaLimit)},
	}
	for _, c := range callers {
		replicas[0].admits(c.before, quota(c.name))
		for _, r := range replicas[:c.seenBy] {
			r.usedInRedis(quota(c.name))
		}
	}

	proxy.Repoint(testbed.FreeAddr(t))
	for _, r := range replicas {
		r.awaitDown()
	}
	brief, briefAdmitted := caller{"brief", "steady"}, 0
	const rounds, length = 50, 30 * time.Second
	began := time.Now()
	for round := range rounds {
		for _, r := range replicas {
			for i := range callers {
				if c := &callers[i]; round < c.rounds {
					c.admitted += r.admits(1, quota(c.name))
				}
			}
			briefAdmitted += r.admits(1, brief)
		}
		time.Sleep(time.Until(began.Add(length * time.Duration(round+1) / rounds)))
	}
	nextWindow := time.Now().Truncate(briefWindow).Add(briefWindow)
	windows := int(nextWindow.Sub(began.Truncate(briefWindow)) / briefWindow)
	if most := windows * (briefLimit + n - 1); briefAdmitted < 2*briefLimit || briefAdmitted > most {
		t.Errorf("%d windows of %d admitted %d, want at most %d and no starving", windows, briefLimit, briefAdmitted, most)
	}

	time.Sleep(time.Until(nextWindow))
	proxy.Repoint(redis.Addr)
	for _, r := range replicas {
		r.awaitUp()
		r.usedInRedis(brief) // a caller's unsent hits go ahead of its call
	}
	equal(t, "hits of past windows in the present one", replicas[0].usedInRedis(brief), 0)
	equal(t, "admitted in the first window after the outage", replicas[0].admits(briefLimit, brief), briefLimit)

	for _, c := range callers {
		equal(t, c.name+": admitted", c.admitted, min(c.bound, n*c.rounds))
		replicas[0].awaitUsed(min(c.before+c.admitted, quotaLimit), quota(c.name))
		figures.add(c.name, c.before, c.admitted, c.bound, quotaLimit-replicas[0].usedInRedis(quota(c.name)))
	}
}
