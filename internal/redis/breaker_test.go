package redis

import (
	"fmt"
	"io"
	"log/slog"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

func TestBreakerWeighsHurriedAndPatientCallers(t *testing.T) {
	const took, hurried, unhurried = 30 * time.Millisecond, 15 * time.Millisecond, 100 * time.Millisecond
	after := func(err error, patiences ...time.Duration) *breaker {
		b := &breaker{log: slog.New(slog.DiscardHandler), patience: unhurried}
		for i := 0; i < 100 && b.up(); i++ {
			b.record(err, took, patiences[i%len(patiences)])
		}
		return b
	}

	slow := after(nil, hurried, hurried, hurried, unhurried)
	if slow.probed(nil, took); slow.up() {
		t.Error("an occasional patient caller, as writing back is, keeps the others waiting for a slow Redis")
	}
	if slow.probed(nil, time.Millisecond); !slow.up() {
		t.Error("a quick probe did not close the breaker")
	}
	probed := &breaker{log: slog.New(slog.DiscardHandler)}
	for range maxFailures {
		for _, patience := range []time.Duration{hurried, hurried, unhurried} {
			probed.record(nil, took, patience)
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

func TestACallThatFoundNoConnectionWasNotSent(t *testing.T) {
	for _, err := range []error{fmt.Errorf("%w: slot 1", goredis.ErrClusterTopologyUnhealthy), goredis.ErrPoolTimeout} {
		if fate := fateAfter(err); fate != limiter.NotSent {
			t.Errorf("after %q the fate is %d", err, fate)
		}
	}
}
