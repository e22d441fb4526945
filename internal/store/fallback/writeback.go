package fallback

import (
	"context"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
)

const (
	catchUpInterval = 100 * time.Millisecond
	closeAttempts   = 20  // to catch up, one in each interval
	chunkSize       = 256 // checks sent at once, so that calls get their turn between
)

func (s *Store) catchUpUntil(ctx context.Context) {
	ticker := time.NewTicker(catchUpInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.CatchUp(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// CatchUp restores what the remote has lost and writes back what it has missed, as
// far as it can take them now. The store does that by itself ten times a second.
func (s *Store) CatchUp(ctx context.Context) {
	s.catchingUp.Lock()
	defer s.catchingUp.Unlock()
	s.replicas.Store(int64(s.remote.Replicas()))
	s.restore(ctx)
	s.writeBack(ctx)
}

// writeBack sends what the remote can take, until none is left or some fails.
func (s *Store) writeBack(ctx context.Context) {
	for more := true; more && ctx.Err() == nil; {
		var chunk []limiter.Check
		s.mu.Lock()
		more = false
		for k := range s.waiting.all(s.remote.Reachable) {
			if chunk = s.takeLocked(s.table.Find(k), chunk); len(chunk) >= chunkSize {
				more = true
				break
			}
		}
		s.mu.Unlock()
		if len(chunk) == 0 {
			return
		}
		if restores, err := s.ask(ctx, chunk, nil, nil); err != nil || len(restores) > 0 { // restoring comes first
			return
		}
	}
}

// takeOverdue returns the unsent usage of a call's counters that the remote could now take.
func (s *Store) takeOverdue(call []limiter.Check) (overdue []limiter.Check) {
	if s.waiting.count.Load() == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range call {
		if e := s.table.Find(call[i].Key); e != nil && e.Value.unsent != nil && s.remote.Reachable(call[i].Key) {
			overdue = s.takeLocked(e, overdue)
		}
	}
	return overdue
}

// takeLocked removes a counter's unsent usage, and appends its corrections.
func (s *Store) takeLocked(e *memory.Entry[known], corrections []limiter.Check) []limiter.Check {
	k := &e.Value
	for _, c := range k.unsent.corrections(s.clock.Now()) {
		if c.Kind == limiter.Record {
			k.sending += c.Cost
		}
		if recordsMeter(&c) {
			s.metersSending++
		}
		corrections = append(corrections, c)
	}
	s.waiting.remove(e.Key(), k.unsent)
	k.unsent = nil
	return corrections
}

// postponeLocked adds a correction to a counter's unsent usage. The caller must renew the entry's lease.
func (s *Store) postponeLocked(e *memory.Entry[known], now limiter.Instant, c *limiter.Check) {
	k := &e.Value
	if k.unsent == nil {
		k.unsent = &unsent{counting: c.Limit}
		if refills(&c.Limit) && k.estimate != nil && s.policy == Local {
			k.unsent.counting = slowed(c.Limit, k.estimate.fraction)
		}
		s.waiting.add(c.Key)
	}
	k.unsent.check = *c
	k.unsent.add(now, c)
	if c.Kind == limiter.Record && c.Limit.Durable() {
		k.unsent.durableHits += int64(c.Cost)
		s.waiting.durableHits.Add(int64(c.Cost))
	}
}

// noteSentLocked notes what became of a correction of this store's own.
func (s *Store) noteSentLocked(c *limiter.Check, r *limiter.Result) {
	if e := s.table.Find(c.Key); e != nil && c.Kind == limiter.Record {
		e.Value.sending = max(e.Value.sending-c.Cost, 0)
	}
	if recordsMeter(c) {
		s.metersSending--
	}
	switch {
	case c.Kind == limiter.Restore:
		if r.Source == limiter.Decided && c.Restoring.Then != c.Restoring.If {
			s.restored.Inc()
		}
	case r.Source == limiter.Unapplied:
		e, now := s.table.Open(c.Key), s.clock.Now()
		e.Value.Note(c)
		s.postponeLocked(e, now, c)
		s.keepLocked(e, c, &limiter.Result{At: now})
	case c.Kind != limiter.GiveBack:
		s.writtenBack.Inc()
	}
}
