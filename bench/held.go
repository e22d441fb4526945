package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/bench/load"
	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

// Every caller calls twice. Its first call passes at once, and fixes the slot of
// its second one slotSpacing later. All second calls arrive before the first slot.
const (
	heldCalls   = 10_000
	heldRate    = 5000
	slotSpacing = 5 * time.Second
)

// A slot is known only to within the latency of the first call, so lateness has two bounds.
var (
	lateAtMostP99  = column{"p99 late at most, ms", "%.2f"}
	lateAtLeastP99 = column{"p99 late at least, ms", "%.2f"}
	lateAtMostP50  = column{"p50 late at most, ms", "%.2f"}
	earliest       = column{"Least late, ms", "%.2f"}
	heldAtOnce     = column{"Held at once", "%.0f"}
)

func (b *bench) held() error {
	t := &table{
		title: "Held calls",
		about: "10,000 `leaky_bucket` calls are held together and released over 2 s. Each one's slot is 5 s after its caller's " +
			"previous call, so lateness is at most that counted from the sending of that call, and at least that from its answer.",
		labels: []string{"Store"}, columns: []column{lateAtMostP99, lateAtLeastP99, lateAtMostP50, earliest, heldAtOnce}, runs: 3,
	}
	w := uniform(heldCalls).counting(limiter.LeakyBucket)
	w.limits[0].requests, w.maxDelay = uint32(time.Minute/slotSpacing), slotSpacing.String()
	for _, store := range []store{singleRedis, inProcess} {
		ours := b.ours(oursName, store, testbed.Env{"RLS_MAX_HELD_CALLS": fmt.Sprint(2 * heldCalls)})
		t.add(func(t testing.TB) reading {
			// Envoy puts at most 1,024 streams on a connection.
			r := b.setUp(t, trial{contender: ours, workload: w, conns: 16, deadline: 2 * slotSpacing})
			var sent uint32
			calls := r.send(load.Plan{Rate: heldRate, Duration: 2 * heldCalls / heldRate * time.Second, Caller: func() uint32 {
				sent++
				return sent % heldCalls
			}})
			r.check()
			result := lateness(calls, slotSpacing)
			if result[earliest] < 0 {
				t.Errorf("a call was released %.3f ms early", -result[earliest])
			}
			return result
		}, string(store))
	}
	return b.measure(t)
}

// lateness measures each caller's second call against the slot that its first one fixed.
func lateness(calls []load.Call, spacing time.Duration) reading {
	slices.SortFunc(calls, func(a, b load.Call) int { return int(a.Sent - b.Sent) })
	lastSent := calls[len(calls)-1].Sent
	firsts := map[uint32]load.Call{}
	var atMost, atLeast []time.Duration
	var waiting float64
	for _, call := range calls {
		first, ok := firsts[call.Caller]
		if !ok {
			firsts[call.Caller] = call
			continue
		}
		atMost = append(atMost, call.Answered-first.Sent-spacing)
		atLeast = append(atLeast, call.Answered-first.Answered-spacing)
		if call.Answered > lastSent {
			waiting++
		}
	}
	slices.Sort(atMost)
	slices.Sort(atLeast)
	return reading{
		lateAtMostP99: percentile(atMost, 99), lateAtLeastP99: percentile(atLeast, 99),
		lateAtMostP50: percentile(atMost, 50), earliest: percentile(atMost, 0), heldAtOnce: waiting,
	}
}
