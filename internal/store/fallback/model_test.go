package fallback_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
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

var histories = flag.Int("histories", 6, "how many histories the model test plays")

const (
	modelReplicas = 3
	largestCost   = 5
)

// A model is replicas of the real stack on a real Redis, and the truth about what they served.
type model struct {
	t        *testing.T
	random   *rand.Rand
	server   *testbed.Redis
	addr     string // of the server, or of a proxy in front of it
	replicas []*modelReplica
	callers  []*modelCaller
}

type modelReplica struct {
	replica
	link *testbed.Proxy
}

type modelCaller struct {
	name   string
	limit  limiter.Limit
	checks func(cost float64) []limiter.Check
	served int
}

// The seed fixes the calls and the faults. Where in a round trip a fault strikes is left to chance.
func TestEveryServedHitCountsOnceThroughRandomFaults(t *testing.T) {
	testbed.SkipIfShort(t, "several seconds of faults")
	t.Parallel()
	seed := seedOf(t)
	var playing sync.WaitGroup
	turns := make(chan struct{}, 6) // they mostly wait, so more can run at once than there are cores
	for history := range *histories {
		turns <- struct{}{}
		playing.Go(func() {
			defer func() { <-turns }()
			t.Run(strconv.Itoa(history), func(t *testing.T) {
				m := newModel(t, rand.New(rand.NewPCG(seed, uint64(history))), history%2 == 1)
				faults := []func(){m.freeze, m.loseReplies, m.cutOff}
				if history%3 == 0 {
					faults = append(faults, m.replaceReplica)
				} else { // a replica that has left cannot take back what another restores
					faults = append(faults, m.restartEmpty, m.failOver)
				}
				for range 8 {
					m.calls(m.random.IntN(20), time.Second)
					faults[m.random.IntN(len(faults))]()
					if m.random.IntN(3) > 0 { // else the next fault strikes before the replicas have recovered
						m.recover()
					}
				}
				m.verify()
			})
		})
	}
	playing.Wait()
}

// Behind a proxy, a call for two callers goes in parts, and one part's refusal gives the other's charge back.
func newModel(t *testing.T, random *rand.Rand, behindProxy bool) *model {
	m := &model{t: t, random: random}
	if behindProxy {
		proxy := testbed.StartEnvoyRedisProxy(t, 1, testbed.RedisProxyOptions{HashTags: true})
		m.server, m.addr = proxy.Shards[0], proxy.Addr
	} else {
		m.server = testbed.StartRedis(t)
		m.addr = m.server.Addr
	}
	for range modelReplicas {
		m.addReplica()
	}
	for _, a := range budgeted {
		for _, requests := range []uint64{40, 2000} {
			c := &modelCaller{name: fmt.Sprint(a, " of ", requests), limit: quota(a, requests)}
			c.limit.Charge = limiter.ChargeAdmitted
			c.checks = func(cost float64) []limiter.Check {
				if a == limiter.FixedWindow {
					return storetest.Metered(c.name, c.limit, cost)
				}
				return []limiter.Check{storetest.Spend(c.name, c.limit, cost)}
			}
			m.callers = append(m.callers, c)
		}
	}
	m.recover()
	return m
}

func (m *model) addReplica() {
	r := &modelReplica{metrics: prometheus.NewRegistry(), link: testbed.StartProxy(m.t, m.addr)}
	log := slog.New(slog.NewTextHandler(m.t.Output(), nil)).With("replica", len(m.replicas))
	losses := store.NewLosses(slog.New(slog.DiscardHandler), r.metrics)
	var err error
	r.remote, err = redis.Connect(m.t.Context(), redis.Options{
		Endpoint: redis.Endpoint{Addrs: []string{r.link.Addr}}, MaxWait: 5 * time.Second, Replicas: modelReplicas,
		Losses: losses, Registerer: r.metrics, Log: log,
	})
	require.NoError(m.t, err)
	r.Store = fallback.New(r.remote, fallback.Options{Manual: true, Losses: losses, Registerer: r.metrics})
	m.replicas = append(m.replicas, r)
	m.t.Cleanup(func() { _ = r.remote.Close() })
}

// running returns the replicas that have not been replaced.
func (m *model) running() []*modelReplica { return m.replicas[len(m.replicas)-modelReplicas:] }

func (m *model) anyReplica() *modelReplica { return m.running()[m.random.IntN(modelReplicas)] }

// someCallers returns one or two of the callers.
func (m *model) someCallers() (callers []*modelCaller) {
	for _, i := range m.random.Perm(len(m.callers))[:1+m.random.IntN(2)] {
		callers = append(callers, m.callers[i])
	}
	return callers
}

// callFor returns a call with a descriptor for each caller.
func callFor(callers []*modelCaller, cost int) (call []limiter.Check) {
	for i, c := range callers {
		for _, check := range c.checks(float64(cost)) {
			check.Descriptor = uint16(i)
			call = append(call, check)
		}
	}
	return call
}

// calls makes n random calls, up to four at once, and now and then lets a replica catch up beside them.
func (m *model) calls(n int, deadline time.Duration) {
	var mu sync.Mutex
	for n > 0 {
		ctx, cancel := context.WithTimeout(m.t.Context(), deadline)
		var together sync.WaitGroup
		for range 1 + m.random.IntN(4) {
			n--
			r, callers, cost := m.anyReplica(), m.someCallers(), 1+m.random.IntN(largestCost)
			together.Go(func() {
				call := callFor(callers, cost)
				results := make([]limiter.Result, len(call))
				if assert.NoError(m.t, r.Apply(ctx, call, results)) && !limiter.Refused(call, results) {
					mu.Lock()
					defer mu.Unlock()
					for _, c := range callers {
						c.served += cost
					}
				}
			})
		}
		if r := m.anyReplica(); m.random.IntN(4) == 0 {
			together.Go(func() { r.CatchUp(ctx) })
		}
		together.Wait()
		cancel()
	}
}

const hurried = 10 * time.Millisecond

func (m *model) freeze() {
	m.t.Log("Redis freezes")
	m.server.Freeze()
	m.calls(1+m.random.IntN(20), hurried)
	if m.random.IntN(2) == 0 { // its scripts still run, and nobody hears of it
		m.anyReplica().link.Repoint(m.addr)
	}
	m.server.Thaw()
}

func (m *model) loseReplies() {
	m.t.Log("a replica's replies are lost")
	link := m.anyReplica().link
	link.CutReplies()
	m.calls(1+m.random.IntN(20), time.Second)
	link.Repoint(m.addr)
}

func (m *model) cutOff() {
	m.t.Log("a replica is cut off")
	link := m.anyReplica().link
	link.Repoint(testbed.FreeAddr(m.t))
	m.calls(m.random.IntN(60), time.Second)
	link.Repoint(m.addr)
}

func (m *model) replaceReplica() {
	m.t.Log("a replica is replaced")
	m.stop(m.running()[0])
	m.addReplica()
}

func (m *model) stop(r *modelReplica) {
	r.remote.Drain(m.t.Context())
	r.Close(m.t.Context())
	require.NoError(m.t, r.remote.Close())
}

func (m *model) restartEmpty() {
	m.t.Log("Redis restarts empty")
	m.kill()
	m.server.Restart()
}

func (m *model) failOver() {
	m.t.Log("Redis fails over to a stale copy")
	require.NoError(m.t, m.server.Client().Save(m.t.Context()).Err())
	for range m.random.IntN(3) {
		m.calls(10, time.Second)
		if m.random.IntN(3) == 0 {
			m.loseReplies()
		}
	}
	m.kill()
	m.server.StartFromSnapshot()
}

func (m *model) kill() {
	m.server.Kill()
	m.calls(m.random.IntN(20), time.Second)
}

// recover returns once every replica uses Redis, and has caught up.
func (m *model) recover() {
	for _, r := range m.running() {
		testbed.Eventually(m.t, "a replica to use Redis again and catch up", func() bool {
			return r.remote.Flush(m.t.Context()) == nil && r.FlushMeters(m.t.Context()) == nil
		})
	}
}

func (m *model) sum(metric string) (sum float64) {
	for _, r := range m.replicas {
		sum += r.count(m.t, metric)
	}
	return sum
}

// verify stops the replicas, and holds what Redis has against what they served.
func (m *model) verify() {
	m.recover()
	for _, r := range m.running() {
		m.stop(r)
	}
	lostHits, lostData := int(m.sum("ratelimit_store_lost_hits_total")), m.sum("ratelimit_redis_data_losses_total") > 0
	reader, missing, served := startReplica(m.t, at(m.server), fallback.Options{}).remote, 0, 0
	for _, c := range m.callers {
		assert.LessOrEqual(m.t, c.served, len(m.replicas)*int(c.limit.Requests), "%s: served", c.name)
		for _, peek := range slices.Backward(c.checks(0)) {
			peek.Kind = limiter.Peek
			r := storetest.Call(m.t, reader, peek)[0]
			counted := int(math.Round(r.Usage.Hits(&peek.Limit, r.At)))
			assert.LessOrEqual(m.t, counted, c.served, "%s: hits in Redis's %v", c.name, peek.Limit.Algorithm)
			if peek.Limit.IsBucket() && c.served > 2*int(c.limit.Requests) { // a bucket owes two refills at most
				continue
			}
			missing, served = missing+max(c.served-counted, 0), served+c.served
		}
	}
	m.t.Logf("%d of %d hits are missing; %d were reported lost; Redis lost data: %t", missing, served, lostHits, lostData)
	if !lostData {
		assert.LessOrEqual(m.t, missing, lostHits, "hits missing from Redis, against those reported lost")
	}
}
