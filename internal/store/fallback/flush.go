package fallback

import (
	"context"
	"errors"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

var errMetersBehind = errors.New("metered use is still being written back to Redis")

// FlushMeters gives the remote the metered use that it has missed or lost, and
// fails if some is left.
func (s *Store) FlushMeters(ctx context.Context) error {
	for range 3 { // a round that restores something asks for another, to check it
		if s.CatchUp(ctx); !s.sweep.wanted.Load() && !s.owesMeters() {
			return ctx.Err()
		}
	}
	return errMetersBehind
}

func (s *Store) owesMeters() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k := range s.waiting.all(func(limiter.Key) bool { return true }) {
		if s.table.Find(k).Value.unsent.check.Limit.Algorithm == limiter.Meter {
			return true
		}
	}
	return s.metersSending > 0
}

func recordsMeter(c *limiter.Check) bool {
	return c.Kind == limiter.Record && c.Limit.Algorithm == limiter.Meter
}
