package redis

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line may override.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "50")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func (r clockedRedis) open(t *testing.T) (limiter.Store, func(time.Time)) {
	r.empty(t)
	return r.Store, func(to time.Time) { r.setClock(t, limiter.InstantOf(to)) }
}

func TestConformance(t *testing.T) { storetest.Run(t, startClockedRedis(t).open) }

func TestProperties(t *testing.T) { storetest.RunProperties(t, 4, startClockedRedis(t).open) }

// TestScriptIsTheTwinOfDecide sends random batches of calls to the script and
// to limiter.Decide, and demands the same results.
func TestScriptIsTheTwinOfDecide(t *testing.T) {
	r := startClockedRedis(t)
	for a := range limiter.Scripts() {
		t.Run(a.String(), func(t *testing.T) {
			rapid.Check(t, func(rt *rapid.T) {
				r.empty(t)
				w := &twins{t: t, redis: r, now: limiter.InstantOf(storetest.Start), usages: map[limiter.Key]*limiter.Usage{}}
				w.limits = []limiter.Limit{drawLimit(rt, a), drawLimit(rt, a), drawLimit(rt, rapid.SampledFrom(limiter.Algorithms).Draw(rt, "other"))}
				for range 50 {
					w.step(rt)
				}
			})
		})
	}
}

type twins struct {
	t      *testing.T
	redis  clockedRedis
	now    limiter.Instant
	limits []limiter.Limit // one for each caller
	usages map[limiter.Key]*limiter.Usage
	past   []limiter.Check // that give back a charge
}

func drawLimit(t *rapid.T, a limiter.Algorithm) limiter.Limit {
	l := limiter.Limit{
		Algorithm:  a,
		Unit:       rapid.SampledFrom(limiter.Units).Draw(t, "unit"),
		Multiplier: rapid.Uint32Range(1, 3).Draw(t, "multiplier"),
	}
	switch a {
	case limiter.Tenant:
		l.Algorithm, l.Fair = limiter.TokenBucket, true
	case limiter.Meter:
		l.Algorithm, l.Metered = limiter.FixedWindow, true
	case limiter.InFlight:
		l.Unit, l.Lease = 0, time.Duration(l.Multiplier)*time.Minute
	default:
	}
	l.Calendar = l.Algorithm == limiter.FixedWindow && rapid.Bool().Draw(t, "calendar")
	return redrawNumbers(t, l)
}

func redrawNumbers(t *rapid.T, l limiter.Limit) limiter.Limit {
	l.Requests = rapid.SampledFrom([]uint64{7, 20, 100, 3, 1, 0, 1000, 70_000, 1 << 40}).Draw(t, "requests")
	l.Charge = rapid.SampledFrom(limiter.Charges).Draw(t, "charge")
	l.Ban = rapid.SampledFrom([]time.Duration{0, 0, 0, l.Window() / 2}).Draw(t, "ban")
	l.Reserve = rapid.SampledFrom([]float64{0, 0, 0, 0.5}).Draw(t, "reserve")
	switch {
	case l.Algorithm == limiter.TokenBucket:
		l.Burst, l.Requests = rapid.Uint64Range(0, 30).Draw(t, "burst"), min(l.Requests, 70_000)+1
	case l.Algorithm == limiter.LeakyBucket:
		l.MaxDelay = time.Duration(rapid.IntRange(0, 3).Draw(t, "delay")) * min(l.Window()/2, time.Hour)
	case l.Algorithm == limiter.InFlight:
		l.Charge = limiter.ChargeAdmitted
	case l.Calendar && l.Unit == limiter.Month:
		l.StartsOn = rapid.SampledFrom([]uint8{1, 17, 31}).Draw(t, "day")
	}
	return l.WithDefaults(0)
}

// checks returns what a descriptor asks of a caller's limit.
func (w *twins) checks(t *rapid.T, caller int, cost float64) []limiter.Check {
	name, l := strconv.Itoa(caller), w.limits[caller]
	checks := []limiter.Check{storetest.Spend(name, l, cost)}
	switch member := strconv.Itoa(rapid.IntRange(0, 5).Draw(t, "member")); {
	case l.Fair:
		checks = storetest.Fairly(name, member, l)
	case l.Metered:
		checks = storetest.Metered(name, l, cost)
	case l.Algorithm == limiter.InFlight:
		checks[0] = storetest.Taking(name, member, l)
	}
	for i := range checks {
		checks[i].Cost = cost
	}
	return checks
}

func (w *twins) step(t *rapid.T) {
	caller := rapid.IntRange(0, len(w.limits)-1).Draw(t, "caller")
	window := w.limits[caller].Window()
	correct := func(kind limiter.Kind, cost float64, origin limiter.Origin) {
		checks := w.checks(t, caller, 1)
		c := checks[len(checks)-1].Correction(kind, cost, origin)
		c.Restoring = &limiter.Restoring{Then: w.now, Hits: cost}
		if kind != limiter.Reset || c.Limit.Algorithm != limiter.Meter {
			w.compare(t, [][]limiter.Check{{c}})
		}
	}
	switch event := rapid.IntRange(0, 24).Draw(t, "event"); {
	case event < 12:
		w.move(window/64*time.Duration(rapid.IntRange(0, 24).Draw(t, "64ths")) + time.Duration(event)*time.Microsecond)
	case event == 12:
		w.move(window)
	case event == 13:
		w.move(-min(window, 30*24*time.Hour) / 8 * time.Duration(rapid.IntRange(1, 30).Draw(t, "eighths back")))
	case event == 14:
		w.limits[caller] = redrawNumbers(t, w.limits[caller])
	case event == 15:
		correct(limiter.Refund, float64(rapid.IntRange(1, 9).Draw(t, "refund")), limiter.Origin{})
	case event == 16:
		correct(rapid.SampledFrom([]limiter.Kind{limiter.Reset, limiter.Announce, limiter.Ban}).Draw(t, "kind"), 1, limiter.Origin{Until: w.now.Add(window)})
	case event == 17:
		origin := limiter.Origin{At: w.now.Add(-window / 8 * time.Duration(rapid.IntRange(0, 9).Draw(t, "eighths ago")))}
		correct(rapid.SampledFrom([]limiter.Kind{limiter.Record, limiter.Restore}).Draw(t, "kind"), 3, origin)
	case event == 21: // a later copy that has less
		correct(limiter.Restore, -3, limiter.Origin{At: w.now.Add(-window / 2)})
	case event == 20:
		correct(limiter.Record, rapid.SampledFrom([]float64{1, 50}).Draw(t, "served"), limiter.Origin{})
	case event == 18 && len(w.past) > 0:
		w.compare(t, [][]limiter.Check{{w.past[len(w.past)-1-rapid.IntRange(0, len(w.past)-1).Draw(t, "charge")]}})
	case event == 19: // enough hits to fill a sliding window's spans
		for range 36 {
			w.move(window / 100)
			w.compare(t, [][]limiter.Check{w.checks(t, caller, max(float64(w.limits[caller].Requests/30), 1))})
		}
	}
	batch := rapid.SliceOfN(rapid.Custom(w.drawCall), 1, 3).Draw(t, "batch")
	for _, call := range batch[1:] {
		for i := range call {
			if call[i].Kind == limiter.Refund {
				call[i].Kind = limiter.Peek // the script would move a later call's refund to the front
			}
		}
	}
	w.compare(t, batch)
}

func (w *twins) drawCall(t *rapid.T) (call []limiter.Check) {
	for descriptor := range rapid.IntRange(1, 3).Draw(t, "descriptors") {
		role := rapid.SampledFrom([]limiter.Role{limiter.Required, limiter.Quota, limiter.Advisory}).Draw(t, "role")
		cost := rapid.SampledFrom([]float64{1, 1, 1, 2, 0, 5, 400, 50_000, 1 << 42}).Draw(t, "cost")
		refund := cost > 0 && rapid.IntRange(0, 7).Draw(t, "kind") == 7
		for range rapid.IntRange(1, 2).Draw(t, "limits") {
			for _, c := range w.checks(t, rapid.IntRange(0, len(w.limits)-1).Draw(t, "caller"), cost) {
				if c.Role, c.Descriptor = role, uint16(descriptor); refund {
					c.Kind = limiter.Refund
				}
				call = append(call, c)
			}
		}
	}
	return call
}

// move steps the clock. Usage that has expired stays gone if the clock then steps back.
func (w *twins) move(d time.Duration) {
	w.now = min(w.now.Add(d), limiter.InstantOf(storetest.Start.AddDate(60, 0, 0)))
	w.redis.setClock(w.t, w.now)
	maps.DeleteFunc(w.usages, func(k limiter.Key, u *limiter.Usage) bool {
		expired := u.Expires() <= w.now
		if expired {
			w.redis.admin.Del(w.t.Context(), string(w.redis.keys.appendCounter(nil, k)), string(w.redis.keys.appendFormat1(nil, k)))
		}
		return expired
	})
}

func (w *twins) compare(t *rapid.T, calls [][]limiter.Check) {
	b := newBatch()
	for _, call := range calls {
		r := newRequest(group{}, 0)
		for i := range call {
			r.add(i, &call[i])
		}
		b.add(r, w.redis.keys)
	}
	w.redis.roundTrip(w.t.Context(), []*batch{b}, func(b *batch, reply *reply, err error) {
		require.NoError(t, err)
		require.Zero(t, reply.unreadable)
		b.distribute(reply)
	})
	for n, call := range calls {
		for i, want := range w.decide(call) {
			c, got := &call[i], b.requests[n].results[i]
			if want.Charged != limiter.Free && c.Cost > 0 {
				w.past = append(w.past, c.Undo(&want))
			}
			if describe(got) != describe(want) {
				t.Fatalf("call %d, check %d (%v %v, kind %d, cost %v):\nRedis %+v\nGo    %+v", n, i, c.Limit.Algorithm, c.Limit, c.Kind, c.Cost, got, want)
			}
		}
	}
	for _, c := range slices.Concat(calls...) {
		value := w.redis.admin.Get(w.t.Context(), string(w.redis.keys.appendCounter(nil, c.Key))).Val()
		require.Less(t, len(value), 512)
		stored, _ := limiter.Decode(&c.Limit, value)
		if got, want := describeUsage(&stored, &c.Limit, w.now), describeUsage(w.usages[c.Key], &c.Limit, w.now); got != want {
			t.Fatalf("%v %v: Redis holds %v, and Go %v", c.Limit.Algorithm, c.Limit, got, want)
		}
	}
}

func (w *twins) decide(call []limiter.Check) []limiter.Result {
	var usages []*limiter.Usage
	for _, c := range call {
		if w.usages[c.Key] == nil {
			w.usages[c.Key] = new(limiter.Usage)
		}
		usages = append(usages, w.usages[c.Key])
	}
	results := make([]limiter.Result, len(call))
	limiter.Decide(w.now, call, usages, results)
	return results
}

// describe returns what must be equal in two results.
func describe(r limiter.Result) [6]any {
	return [...]any{r.Verdict, r.At, r.Remaining, r.Wait, r.Reset, float32(r.Delay)}
}

// describeUsage returns what must be equal in two usages. Past 2^53, amounts round
// by the order in which they were added up.
func describeUsage(u *limiter.Usage, l *limiter.Limit, now limiter.Instant) string {
	through, restored := u.Restored()
	hits := float32(u.Hits(l, now))
	if l.Algorithm == limiter.SlidingLog { // its entries are under another key
		hits = 0
	}
	return fmt.Sprint(hits, u.Since, u.Written, u.Expires(), u.Announced(now), u.BannedUntil(l), through, float32(restored), u.Periods())
}
