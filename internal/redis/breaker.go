package redis

import (
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxFailures is how many round trips in a row must fail to open a breaker.
	// Those that were under way together count once, so one stall is one failure.
	maxFailures = 4

	// minSlow is the shortest round trip that can count as too slow, so that a
	// client with tiny deadlines cannot take Redis away from the others.
	minSlow = 10 * time.Millisecond
)

// A breaker knows whether a shard is worth waiting for. A round trip fails if it
// ends in an error, or takes longer than its callers wait. Failures open the
// breaker, and only a probe closes it.
type breaker struct {
	log   *slog.Logger
	cause atomic.Pointer[error] // nil while it is closed

	// The callers turned away since the last probe, and the sum of how long they would have waited.
	turnedAway, turnedAwayWait atomic.Int64

	mu       sync.Mutex
	failures int
	failedAt time.Time
	allowed  time.Duration // how long the last callers would wait, which a probe must beat
}

// An urgency tells how soon a request, or a round trip of them, needs its answer.
type urgency struct {
	wait time.Duration // of several callers, the average

	// background is true if nothing in it spends: it writes back, gives back or looks.
	// That can wait long, so its success says nothing of whether callers are served in time.
	background bool
}

func (b *breaker) up() bool { return b.cause.Load() == nil }

// admits reports whether a caller who would wait so long should be sent to the shard.
func (b *breaker) admits(wait time.Duration) bool {
	if b.up() {
		return true
	}
	b.turnedAwayWait.Add(int64(wait))
	b.turnedAway.Add(1)
	return false
}

// allow lets a probe that takes so long close the breaker.
func (b *breaker) allow(wait time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowed = max(b.allowed, wait)
}

// record notes a round trip.
func (b *breaker) record(err error, start time.Time, took time.Duration, u urgency) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wait := max(u.wait, minSlow)
	if err == nil && took > wait {
		err = fmt.Errorf("it takes %v to answer, and calls can wait %v", took.Round(time.Millisecond), wait.Round(time.Millisecond))
	}
	switch {
	case err != nil:
		// Keep the longest wait among the failures. One call with a 10 ms deadline
		// would otherwise keep a Redis that is 12 ms away out of use for good.
		if b.failures == 0 || wait > b.allowed {
			b.allowed = wait
		}
		if !start.Before(b.failedAt) {
			b.failedAt = start.Add(took)
			b.failLocked(err)
		}
	case b.failures > 0 && took > b.allowed:
		// Say that 30 ms served a call that waits 100, while calls that wait 15 are
		// failing. That cancels one failure, and must not cancel them all. Background
		// work cancels none, since every late call is followed by a write-back.
		if !u.background {
			b.failures--
		}
	default:
		b.failures, b.allowed = 0, wait
	}
}

// probed notes a probe. One that is quick enough for the callers closes an open breaker,
// and otherwise cancels one failure, so that those far apart do not add up.
func (b *breaker) probed(err error, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A longer timeout in Envoy is the cure for a slow Redis, so notice one.
	allowed := b.allowed
	if callers, total := b.turnedAway.Swap(0), b.turnedAwayWait.Swap(0); callers > 0 {
		allowed = max(allowed, time.Duration(total/callers))
	}
	switch {
	case err != nil:
		b.failLocked(err)
	case withoutOwnDelay(took, allowed) > allowed:
	case b.up():
		b.failures = max(b.failures-1, 0)
	default:
		b.failures = 0
		b.cause.Store(nil)
		b.log.Info("Redis is available again")
	}
}

// trip opens the breaker at once. It logs the first cause, and any that waiting will not cure.
func (b *breaker) trip(err error) {
	switch before := b.cause.Swap(&err); {
	case misconfigured(err) && (before == nil || (*before).Error() != err.Error()):
		b.log.Error("Redis cannot count", "cause", err)
	case before == nil:
		b.log.Warn("Redis is unavailable", "cause", err)
	}
}

func (b *breaker) failLocked(err error) {
	if b.failures++; b.failures >= maxFailures || !b.up() {
		b.trip(err)
	}
}

// withoutOwnDelay takes off a slow round trip the time that this process may have
// added. When it is overloaded, a goroutine waits for a CPU each time that it wakes,
// and Redis is not to blame for that.
func withoutOwnDelay(took, allowed time.Duration) time.Duration {
	const wakings = 3 // to write, to be polled and to read
	if took <= allowed {
		return took
	}
	start := time.Now()
	runtime.Gosched()
	return max(took-wakings*time.Since(start), 0)
}
