package reliability

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// spendOnce charges each caller one hit, and waits until Redis has them all.
func (r *replica) spendOnce(callers []caller) {
	r.t.Helper()
	equal(r.t, "admitted", r.admits(1, callers...), 1)
	r.awaitUsed(len(callers), callers...)
}

func (r *replica) uses(primary *testbed.Redis) bool {
	return r.Metrics().Sum("ratelimit_redis_up", "shard="+primary.Addr) == 1
}

// lenient spares a test's exact counts from a stall of the machine. Calls with
// Envoy's deadline wait no longer for it. Measuring runs keep the default.
func lenient() testbed.Env {
	if *measuring {
		return nil
	}
	return testbed.Env{"RLS_REDIS_MAX_WAIT": "500ms"}
}

func TestFailoverKeepsReplicatedUsage(t *testing.T) {
	t.Parallel()
	figures := newOutageTable(t, "failovers")
	earlier := crowd(quota, "earlier")
	failOver := func(r *replica, o outage) {
		r.spendOnce(earlier)
		equal(r.t, "calls admitted on a spent quota", r.endure(o, figures).offences(), 0)
		r.awaitUsed(len(earlier), earlier...)
		r.awaitUsed(quotaLimit, offender)
	}
	for how, lose := range map[string]func(*testbed.Redis){
		"killed": func(r *testbed.Redis) { r.AwaitReplication(); r.Kill() },
		"frozen": func(r *testbed.Redis) { r.AwaitReplication(); r.Freeze() },
	} {
		t.Run("Cluster primary "+how, func(t *testing.T) {
			t.Parallel()
			cluster := testbed.StartCluster(t, 3, 1)
			lost, heir := cluster.Nodes[0], cluster.Nodes[3]
			r := startReplica(t, clusterAt(cluster.Addrs()), lenient())
			r.awaitShards(3, 0)
			failOver(r, outage{
				name:      "Cluster of 3+3, primary " + how,
				begin:     func() { lose(lost) },
				detected:  func() bool { return !r.uses(lost) },
				returned:  heir.IsPrimary,
				recovered: func() bool { return r.uses(heir) },
			})
		})

		t.Run("Sentinel primary "+how, func(t *testing.T) {
			t.Parallel()
			s := testbed.StartSentinel(t, testbed.SentinelOptions{})
			r := startReplica(t, sentinelAt(s), lenient())
			failOver(r, outage{
				name:      "Sentinel, primary " + how,
				begin:     func() { lose(s.Primary) },
				detected:  func() bool { return r.down() || s.Replica.IsPrimary() },
				returned:  s.Replica.IsPrimary,
				recovered: r.up,
			})
		})
	}
}

// https://github.com/envoyproxy/ratelimit/issues/265
func TestReshardingLosesNoHit(t *testing.T) {
	t.Parallel()
	figures := newTable(t, "resharding", "Slots moved", "Calls", "Inside 20 ms", "Hits counted of those sent")
	cluster := testbed.StartCluster(t, 3, 0)
	from, to := cluster.Nodes[0], cluster.Nodes[1]
	r := startReplica(t, clusterAt(cluster.Addrs()), patient)
	callers := crowd(ample, "moving")
	r.spendOnce(callers)
	slots := map[int]bool{}
	for _, key := range from.Client().Keys(t.Context(), "*").Val() {
		slots[cluster.Slot(key)] = true
	}

	// Until all is moved each call spans every shard, and keys on both sides of a migration.
	stop, sent := r.startTraffic(), 1
	for slot := range slots {
		move := cluster.BeginMove(slot, to)
		move.MoveKeys(1)
		sent += r.admits(2, callers...)
		time.Sleep(100 * time.Millisecond)
		move.Finish()
		sent += r.admits(1, callers...)
	}
	all := stop()

	equal(t, "calls admitted", sent, 1+3*len(slots))
	equal(t, "calls admitted on a spent quota", all.offences(), 0)
	r.awaitUsed(sent*len(callers), callers...)
	figures.add(len(slots), len(all), all.inTime(), fmt.Sprint(r.usedInRedis(callers...), " of ", sent*len(callers)))
	target(t, all.inTime() >= 0.99, "%v of answers came inside 20 ms, want 99%%", all.inTime())
}

func TestADeadShardAffectsOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 3, 0)
	dead := cluster.Nodes[0]
	before := startReplica(t, clusterAt(cluster.Addrs()), patient)
	callers := crowd(quota, "caller")
	before.spendOnce(callers)
	onDead := 0
	for _, key := range dead.Client().Keys(t.Context(), "*").Val() {
		if dead.Client().Type(t.Context(), key).Val() == "string" {
			onDead++
		}
	}

	cluster.Fail(dead)
	during := startReplica(t, clusterAt(cluster.Addrs()), patient)
	for _, r := range []*replica{before, during} {
		r.awaitShards(2, 1)
		for _, c := range callers {
			equal(t, "admitted", r.admits(1, c), 1)
		}
		equal(t, "calls decided in process", r.fallbacks(), onDead)
	}

	dead.Restart()
	before.awaitShards(3, 0)
	during.awaitShards(3, 0)
	during.awaitUsed(3*len(callers)-onDead, callers...)
}

func TestAClusterMayStartLate(t *testing.T) {
	t.Parallel()
	cluster := testbed.StartCluster(t, 3, 0)
	for _, node := range cluster.Nodes {
		node.Kill()
	}
	r := startReplica(t, clusterAt(cluster.Addrs()), patient)
	callers := crowd(quota, "early")
	equal(t, "admitted without Redis", r.admits(1, callers...), 1)
	for _, node := range cluster.Nodes {
		node.Restart()
	}
	r.awaitShards(3, 0)
	r.awaitUsed(len(callers), callers...)
}

// The link stands for a proxy or a DNS name: it moves, and open sockets stay.
// https://github.com/envoyproxy/ratelimit/pull/1191
func TestADemotedPrimaryIsLeft(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	link, oldSocket, newSocket := filepath.Join(dir, "link"), filepath.Join(dir, "old"), filepath.Join(dir, "new")
	demoted, promoted := testbed.StartRedis(t, "--unixsocket", oldSocket), testbed.StartRedis(t, "--unixsocket", newSocket)
	must(t, os.Symlink(oldSocket, link))
	r := startReplica(t, redisAt(link), patient, testbed.Env{"REDIS_SOCKET_TYPE": "unix"})
	r.spendOnce([]caller{quota("before")})

	must(t, os.Remove(link))
	must(t, os.Symlink(newSocket, link))
	must(t, demoted.Client().Do(t.Context(), "REPLICAOF", "127.0.0.1", testbed.Port(promoted.Addr)).Err())
	equal(t, "admitted", r.admits(quotaLimit+10, offender), quotaLimit)
	startReplica(t, redisAt(promoted.Addr), patient).awaitUsed(quotaLimit, offender)
}
