package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/envoy-rls/envoy-rls/bench/load"
)

// checkAnswered returns an error unless every call got a verdict in time.
func checkAnswered(calls []load.Call) error {
	failed := 0
	for _, call := range calls {
		if call.Verdict == load.Failed {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d calls failed or missed their deadline", failed, len(calls))
	}
	return nil
}

// checkVerdicts returns an error if no algorithm could have given these
// verdicts to all the calls that a server got between from and to.
func checkVerdicts(limits []limit, calls []load.Call, from, to time.Time) error {
	var total uint64
	admitted, refused := map[uint32]uint64{}, map[uint32]bool{}
	var busiest uint64
	for _, call := range calls {
		switch call.Verdict {
		case load.Admitted:
			total++
			admitted[call.Caller]++
			busiest = max(busiest, admitted[call.Caller])
		case load.Refused:
			refused[call.Caller] = true
		case load.Failed: // checkAnswered reports it
		}
	}
	for _, l := range limits {
		most := busiest
		if l.shared() {
			most = total
		}
		if allowed := l.allowance(from, to); most > allowed {
			return fmt.Errorf("%d calls passed one counter of %q, whose limit allows %d", most, l.key, allowed)
		}
	}
	for caller := range refused {
		spent := func(l limit) bool {
			return admitted[caller] >= uint64(l.requests) || l.shared() && total >= uint64(l.requests)
		}
		if !slices.ContainsFunc(limits, spent) {
			return fmt.Errorf("caller %d was refused with only %d calls admitted", caller, admitted[caller])
		}
	}
	return nil
}

// allowance returns the most that any algorithm admits between from and to: a
// budget for each aligned window, or one budget and a bucket's refill.
func (l limit) allowance(from, to time.Time) uint64 {
	window, budget := l.unit.Duration(), uint64(l.requests)
	windows := uint64(to.UnixNano()/int64(window)-from.UnixNano()/int64(window)) + 1
	refill := uint64(float64(budget) * to.Sub(from).Seconds() / window.Seconds())
	return max(budget*windows, budget+refill)
}
