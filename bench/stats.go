package main

import (
	"math"
	"slices"
	"time"

	"github.com/envoy-rls/envoy-rls/bench/load"
)

// median returns the middle value, or the mean of the middle two. It sorts values.
func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// percentile returns the smallest of the sorted durations that at least p
// percent of them do not exceed, in milliseconds.
func percentile(sorted []time.Duration, p float64) float64 {
	rank := int(math.Ceil(p * float64(len(sorted)) / 100))
	return float64(sorted[max(rank, 1)-1]) / float64(time.Millisecond)
}

// timing returns the rate and latencies of some calls, of which there must be
// at least one. Only a call that got a verdict counts as a decision.
func timing(calls []load.Call) reading {
	latencies := make([]time.Duration, len(calls))
	first, last, decisions := calls[0].Sent, calls[0].Answered, 0.0
	for i, call := range calls {
		latencies[i] = call.Latency()
		first, last = min(first, call.Sent), max(last, call.Answered)
		if call.Verdict != load.Failed {
			decisions++
		}
	}
	slices.Sort(latencies)
	return reading{
		throughput: decisions / (last - first).Seconds(),
		p50:        percentile(latencies, 50),
		p99:        percentile(latencies, 99),
		slowest:    percentile(latencies, 100),
	}
}
