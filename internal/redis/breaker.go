package redis

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxFailures is how many round trips in a row must fail to open a breaker.
	// Round trips count, not calls, so one stall is one failure however many calls it hits.
	maxFailures = 4

	// minSlow is the shortest round trip that can count as too slow, so that a
	// client with tiny deadlines cannot take Redis away from the others.
	minSlow = 10 * time.Millisecond
)

// A breaker knows whether a shard is worth waiting for. Traffic opens it, and
// only a probe closes it.
type breaker struct {
	log  *slog.Logger
	open atomic.Bool

	// The callers turned away since the last probe, and their patience added up.
	turnedAway, turnedAwayPatience atomic.Int64

	mu       sync.Mutex
	failures int
	patience time.Duration // of the last callers: what a probe must beat
}

func (b *breaker) up() bool { return !b.open.Load() }

// admits reports whether a caller should wait for the shard.
func (b *breaker) admits(patience time.Duration) bool {
	if b.up() {
		return true
	}
	b.turnedAwayPatience.Add(int64(patience))
	b.turnedAway.Add(1)
	return false
}

// record notes a round trip whose callers would wait for patience, on average.
func (b *breaker) record(err error, took, patience time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	patience = max(patience, minSlow)
	switch err = judge(err, took, patience); {
	case err != nil:
		// The most patient of those who failed, so that one hurried call cannot
		// set a pace that no probe will meet.
		if b.failures == 0 || patience > b.patience {
			b.patience = patience
		}
		b.failLocked(err)
	case b.failures > 0 && took > b.patience:
		// In time only for callers more patient than those who are failing. Writing
		// back their hits is such a caller, and must not keep the breaker closed.
		b.failures--
	default:
		b.failures, b.patience = 0, patience
	}
}

// probed notes a probe. One in time for the callers closes an open breaker, and
// otherwise cancels one failure, so that those far apart do not add up.
func (b *breaker) probed(err error, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A longer timeout in Envoy is the cure for a slow Redis, so notice one.
	patience := b.patience
	if callers, total := b.turnedAway.Swap(0), b.turnedAwayPatience.Swap(0); callers > 0 {
		patience = max(patience, time.Duration(total/callers))
	}
	switch {
	case err != nil:
		b.failLocked(err)
	case took > patience:
	case b.up():
		b.failures = max(b.failures-1, 0)
	default:
		b.failures = 0
		b.open.Store(false)
		b.log.Info("Redis is available again")
	}
}

// trip opens the breaker at once.
func (b *breaker) trip(err error) {
	if !b.open.Swap(true) {
		b.log.Warn("Redis is unavailable", "cause", err)
	}
}

func judge(err error, took, patience time.Duration) error {
	if err == nil && took > patience {
		return fmt.Errorf("it takes %v to answer, and calls can wait %v", took.Round(time.Millisecond), patience.Round(time.Millisecond))
	}
	return err
}

func (b *breaker) failLocked(err error) {
	if b.failures++; b.failures >= maxFailures {
		b.trip(err)
	}
}
