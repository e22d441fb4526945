package redis

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

const (
	maxBacklog   = 32768 // corrections, about 6 MiB
	backlogChunk = 256   // corrections sent at once, so that calls get their turn between
)

// A backlog holds the corrections that the store has promised to make, in order.
type backlog struct {
	losses *store.Losses
	wake   chan struct{}

	sending sync.Mutex // held while corrections are neither here nor in Redis

	mu     sync.Mutex
	checks []limiter.Check
}

func (b *backlog) add(corrections ...limiter.Check) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := min(maxBacklog-len(b.checks), len(corrections))
	b.checks = append(b.checks, corrections[:room]...)
	b.losses.Report(store.BacklogFull, hitsOf(corrections[room:]))
}

func (b *backlog) empty() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.checks) == 0
}

// hurry has the backlog sent without waiting for the next tick.
func (b *backlog) hurry() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// take removes up to most of the corrections that are wanted.
func (b *backlog) take(most int, wanted func(limiter.Key) bool) (taken []limiter.Check) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.checks = slices.DeleteFunc(b.checks, func(c limiter.Check) bool {
		take := len(taken) < most && wanted(c.Key)
		if take {
			taken = append(taken, c)
		}
		return take
	})
	if len(b.checks) == 0 {
		b.checks = nil
	}
	return taken
}

// hitsOf returns by how many hits some corrections would move their counters.
func hitsOf(checks []limiter.Check) (hits float64) {
	for i := range checks {
		if c := &checks[i]; c.Kind != limiter.Announce {
			hits += math.Abs(c.Cost)
		}
	}
	return hits
}

// correct sends corrections, and reports whether all arrived. The others are made later.
func (s *Store) correct(corrections []limiter.Check, results []limiter.Result, wait time.Duration) bool {
	arrived := s.sendOwn(corrections, results, wait)
	for i := range results {
		if results[i].Source == limiter.Unapplied {
			s.backlog.add(corrections[i])
		}
	}
	return arrived
}

func (s *Store) sendBacklogUntil(ctx context.Context) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.backlog.wake:
		case <-ctx.Done():
			return
		}
		s.resolveDoubts(ctx, false)
		s.sendBacklog(ctx)
	}
}

// sendBacklog sends what Redis can take, until none is left or some fails. It reports whether it has sent all.
func (s *Store) sendBacklog(ctx context.Context) (sentAll bool) {
	s.backlog.sending.Lock()
	defer s.backlog.sending.Unlock()
	for ctx.Err() == nil {
		chunk := s.backlog.take(backlogChunk, s.Reachable)
		if len(chunk) == 0 || !s.correct(chunk, make([]limiter.Result, len(chunk)), max(s.maxWait, DefaultMaxWait)) {
			return len(chunk) == 0 && s.backlog.empty()
		}
	}
	return false
}

// settle finishes with checks whose callers were told that Redis had not decided
// them. If they ran after all, it gives their charges back; if not, it makes
// their corrections later. results is nil if they did not run.
//
// A correction that ran is followed by a peek. Without it, the watcher would keep
// its copy from before the correction, and restore that after a loss.
func (s *Store) settle(checks []limiter.Check, results []limiter.Result) {
	for i := range checks {
		switch c := &checks[i]; {
		case c.Kind == limiter.Restore: // whoever sent it looks at the counter again
		case results == nil && c.Kind.Corrects():
			s.backlog.add(*c)
		case c.Kind.Corrects() && c.Limit.Durable():
			s.backlog.add(c.Correction(limiter.Peek, 0, limiter.Origin{}))
		case results == nil || c.Kind != limiter.Spend:
		case c.Cost > 0 && results[i].Charged != limiter.Free:
			s.backlog.add(c.Undo(&results[i]))
			s.doubts.note(c.Undo(&results[i]), results[i].At, false)
		}
	}
	s.backlog.hurry()
}

// reportUnsent reports what a store that has stopped still owed Redis.
func (s *Store) reportUnsent() {
	hits := hitsOf(s.backlog.take(maxBacklog, func(limiter.Key) bool { return true }))
	for p := range s.journals {
		for _, script := range s.journals[p].takeUnanswered(time.Now()) {
			hits += hitsOf(script.checks)
		}
	}
	s.backlog.losses.Report(store.Stopped, hits)
}
