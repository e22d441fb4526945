package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/bench/load"
	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

func callsOf(caller uint32, admitted, refused int) []load.Call {
	return append(
		slices.Repeat([]load.Call{{Caller: caller, Verdict: load.Admitted}}, admitted),
		slices.Repeat([]load.Call{{Caller: caller, Verdict: load.Refused}}, refused)...)
}

func TestVerdictsAreHeldToTheLimits(t *testing.T) {
	limits := []limit{{"user", user, 10, limiter.Minute}, {"path", []string{"/"}, 25, limiter.Minute}}
	minute := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		name     string
		from, to time.Duration
		calls    [][]load.Call
		want     string
	}{
		{name: "exactly the limit", calls: [][]load.Call{callsOf(1, 10, 90), callsOf(2, 3, 0)}},
		{name: "one too many", calls: [][]load.Call{callsOf(1, 11, 89)}, want: `11 calls passed one counter of "user"`},
		{name: "one too few", calls: [][]load.Call{callsOf(1, 10, 1), callsOf(2, 9, 1)}, want: "caller 2 was refused with only 9"},
		{name: "refused by the shared limit", calls: [][]load.Call{callsOf(1, 10, 0), callsOf(2, 10, 0), callsOf(3, 5, 5)}},
		{name: "over the shared limit", calls: [][]load.Call{callsOf(1, 10, 0), callsOf(2, 10, 0), callsOf(3, 6, 0)}, want: `26 calls passed one counter of "path"`},
		{name: "two windows", from: 59 * time.Second, to: 61 * time.Second, calls: [][]load.Call{callsOf(1, 20, 1)}},
		{name: "more than two windows hold", from: 59 * time.Second, to: 61 * time.Second, calls: [][]load.Call{callsOf(1, 21, 1)}, want: "allows 20"},
		{name: "a bucket's refill", to: 13 * time.Second, calls: [][]load.Call{callsOf(1, 12, 1)}},
		{name: "more than the refill", to: 13 * time.Second, calls: [][]load.Call{callsOf(1, 13, 1)}, want: "allows 12"},
	} {
		t.Run(test.name, func(t *testing.T) {
			err := checkVerdicts(limits, slices.Concat(test.calls...), minute.Add(test.from), minute.Add(test.to))
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got error %v, want %q", err, test.want)
			}
		})
	}
}

func TestOneFailedCallIsAFault(t *testing.T) {
	calls := callsOf(1, 5, 5)
	if err := checkAnswered(calls); err != nil {
		t.Error(err)
	}
	if err := checkAnswered(append(calls, load.Call{Verdict: load.Failed})); err == nil {
		t.Error("a failed call went unnoticed")
	}
}
