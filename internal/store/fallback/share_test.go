package fallback_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/store"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
)

// A fleet is replicas that share a store in memory and a clock, and lose that store together.
type fleet struct {
	replicas []*fallback.Store
	shared   limiter.Store
	now      time.Time
	down     bool
	size     int

	// meanwhile, if set, runs once between the store's decision and the arrival of its answer.
	meanwhile func()
}

func newFleet(size int) *fleet {
	f := &fleet{now: storetest.Start, size: size}
	f.loseData()
	for range size {
		f.replicas = append(f.replicas, fallback.New(f, fallback.Options{Clock: f.clock, Manual: true}))
	}
	return f
}

func (f *fleet) Apply(ctx context.Context, call []limiter.Check, results []limiter.Result) error {
	if f.down {
		return loneRemote{}.Apply(ctx, call, results)
	}
	err := f.shared.Apply(ctx, call, results)
	if meanwhile := f.meanwhile; meanwhile != nil {
		f.meanwhile = nil
		meanwhile()
	}
	return err
}

func (f *fleet) Reachable(limiter.Key) bool { return !f.down }

func (*fleet) DataLoss(limiter.Key) store.DataLoss { return store.DataLoss{} }

func (f *fleet) Replicas() int { return f.size }

func (*fleet) Watch(func([]limiter.Check, []limiter.Result)) {}

func (f *fleet) clock() time.Time { return f.now }

// loseData replaces the shared store with an empty one.
func (f *fleet) loseData() { f.shared = memory.New(memory.Options{Clock: f.clock}) }

func (f *fleet) wait(d time.Duration) { f.now = f.now.Add(d) }

func TestACallerAtOneReplicaKeepsItsPace(t *testing.T) {
	for _, a := range budgeted {
		t.Run(a.String(), func(t *testing.T) {
			f, l := newFleet(5), storetest.Limit(a, 100, time.Minute)
			passesInTurn := func(calls int) (passed int) { // at 60 a minute, among other callers
				for range calls {
					f.wait(time.Second)
					storetest.Call(t, f.replicas[0], storetest.Spend("other", l, 1))
					passed += storetest.Passes(t, f.replicas[0], 1, storetest.Spend("steady", l, 1))
				}
				return passed
			}
			require.Equal(t, 185, passesInTurn(185))
			for outage := range 3 {
				f.down = true
				assert.GreaterOrEqual(t, passesInTurn(300), 270, "passes of 300 in outage %d", outage)
				f.down = false
				passesInTurn(2)
			}
		})
	}
}

// outageBound returns the most that the manual lets replicas admit in one window of an outage that they enter together.
func outageBound(l *limiter.Limit, replicas, largestCost int) int {
	limits := 2
	if l.Algorithm == limiter.FixedWindow {
		limits = 3
	}
	return limits*int(l.Requests) + replicas*largestCost
}

// The caller goes from replica to replica before the outage, so that each has its own
// idea of what is left, and then takes all that it can from every one.
func TestAnOutageAdmitsNoMoreThanTheBound(t *testing.T) {
	const limit, window = 60, time.Minute
	seed := seedOf(t)
	for _, a := range []limiter.Algorithm{limiter.SlidingWindow, limiter.FixedWindow, limiter.SlidingLog, limiter.TokenBucket} {
		worst := 0
		for history := range uint64(60) {
			random := rand.New(rand.NewPCG(seed, history))
			f, largest := newFleet(2+random.IntN(9)), []int{1, 1, 7}[random.IntN(3)]
			l := storetest.Limit(a, limit, window)
			l.Charge = limiter.ChargeAdmitted
			take := func(r *fallback.Store, calls int) (hits int) {
				for range calls {
					cost := 1 + random.IntN(largest)
					hits += cost * storetest.Passes(t, r, 1, storetest.Spend("a", l, float64(cost)))
				}
				return hits
			}
			f.now = f.now.Truncate(window).Add(window - 2*time.Second)
			for range random.IntN(8) {
				take(f.replicas[random.IntN(f.size)], random.IntN(limit))
				f.wait(time.Duration(random.Int64N(int64([]time.Duration{time.Second, window / 2}[history%2]))))
			}

			f.down = true
			var lastWindow [6]int // hits admitted in each sixth of it
			for step := range 3 * len(lastWindow) {
				if a == limiter.FixedWindow && f.now.Sub(f.now.Truncate(window)) < window/6 {
					clear(lastWindow[:])
				}
				lastWindow[step%6] = 0
				for _, r := range f.replicas {
					for got := 1; got > 0; lastWindow[step%6] += got {
						got = take(r, 2)
					}
				}
				admitted := 0
				for _, hits := range lastWindow {
					admitted += hits
				}
				if a == limiter.TokenBucket { // whose window holds its burst as well as its refill
					admitted /= 2
				}
				require.LessOrEqual(t, admitted, outageBound(&l, f.size, largest), "%v, history %d, %d replicas", a, history, f.size)
				worst = max(worst, admitted-f.size*largest)
				f.wait(window / 6)
			}
		}
		t.Logf("%v admitted at most %.2f x limit + N x largest cost", a, float64(worst)/limit)
	}
}
