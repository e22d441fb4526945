// Package limiter holds the vocabulary and the arithmetic of rate limiting.
// It does no I/O and reads no clock.
//
// A call is a slice of [Check], one for each limit that applies to it. A
// [Store] finds each check's [Usage] and decides the call as a whole. The
// in-process store does that with [Decide]. Redis runs a Lua twin of Decide
// and of the three counters (window.go, bucket.go, log.go), and its store
// then derives what remains and how long to wait with [Replay].
//
// Amounts are float64 because Lua has no other number: they hold whole
// numbers, and the twins agree exactly up to 2^53.
package limiter

import (
	"context"
	"time"
)

// A Store keeps usage and decides calls against it.
type Store interface {
	// Apply decides one call, all or nothing, and sets each check's Outcome.
	// A refusal is an outcome, not an error. After an error the call may or
	// may not have been counted.
	Apply(ctx context.Context, call []Check) error
}

// An Instant is a time on the store's clock, in microseconds since the epoch.
type Instant int64

// InstantOf converts a time.
func InstantOf(t time.Time) Instant { return Instant(t.UnixMicro()) }

// Time converts an instant back.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i)) }

// Add returns the instant d later.
func (i Instant) Add(d time.Duration) Instant { return i + micros(d) }

// Sub returns the time from j to i.
func (i Instant) Sub(j Instant) time.Duration { return time.Duration(i-j) * time.Microsecond }

func micros(d time.Duration) Instant { return Instant(d / time.Microsecond) }
