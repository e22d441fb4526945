package redis

import (
	"fmt"
	"io"
	"log/slog"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBreakerWeighsHurriedAndPatientCallers(t *testing.T) {
	const took, hurried, unhurried = 30 * time.Millisecond, 15 * time.Millisecond, 100 * time.Millisecond
	after := func(err error, waits ...time.Duration) *breaker {
		b := &breaker{log: slog.New(slog.DiscardHandler), allowed: unhurried}
		for i := 0; i < 100 && b.up(); i++ {
			b.record(err, b.failedAt, took, urgency{wait: waits[i%len(waits)]})
		}
		return b
	}

	slow := after(nil, hurried, hurried, hurried, unhurried)
	if slow.probed(nil, took); slow.up() {
		t.Error("an occasional patient caller keeps the others waiting for a slow Redis")
	}
	if slow.probed(nil, time.Millisecond); !slow.up() {
		t.Error("a quick probe did not close the breaker")
	}
	probed := &breaker{log: slog.New(slog.DiscardHandler)}
	for range maxFailures {
		for _, wait := range []time.Duration{hurried, hurried, unhurried} {
			probed.record(nil, probed.failedAt, took, urgency{wait: wait})
		}
		probed.probed(nil, took)
	}
	if probed.up() {
		t.Error("probes that are as slow as the failing calls keep the breaker closed")
	}
	relaxed := after(nil, hurried)
	relaxed.admits(unhurried)
	if relaxed.probed(nil, took); !relaxed.up() {
		t.Error("callers who have become patient enough are kept from a slow Redis")
	}
	if !after(nil, hurried, unhurried).up() {
		t.Error("hurried callers took Redis away from as many patient ones")
	}
	distant := after(io.EOF, unhurried, unhurried, unhurried, hurried)
	if distant.probed(nil, took); !distant.up() {
		t.Error("one hurried call in an outage keeps a distant Redis out of use after it")
	}
}

func TestWriteBacksDoNotHideThatCallsAreLate(t *testing.T) {
	const took = 30 * time.Millisecond
	call, writeBack := urgency{wait: 15 * time.Millisecond}, urgency{wait: 100 * time.Millisecond, background: true}
	b := &breaker{log: slog.New(slog.DiscardHandler), allowed: writeBack.wait}
	for range maxFailures {
		b.record(nil, b.failedAt, took, call)
		b.record(nil, b.failedAt, took, writeBack)
	}
	require.False(t, b.up(), "up, after late calls that each had a write-back")

	b.probed(nil, took)
	assert.False(t, b.up(), "up, after a probe that is too slow for the calls")
	b.allow(writeBack.wait)
	b.probed(nil, took)
	assert.True(t, b.up(), "up, once only write-backs are left")
}

func TestACallThatFoundNoConnectionWasNotSent(t *testing.T) {
	for _, err := range []error{fmt.Errorf("%w: slot 1", goredis.ErrClusterTopologyUnhealthy), goredis.ErrPoolTimeout} {
		if mayHaveRun(err) {
			t.Errorf("after %q the script is thought to have run", err)
		}
	}
}

func TestRoundTripsThatFailTogetherCountOnce(t *testing.T) {
	b, start := &breaker{log: slog.New(slog.DiscardHandler)}, time.Now()
	for lane := range maxLanes {
		b.record(nil, start.Add(time.Duration(lane)*farGap), 40*time.Millisecond, urgency{wait: 15 * time.Millisecond})
	}
	if !b.up() {
		t.Error("one stall opened the breaker")
	}
}
