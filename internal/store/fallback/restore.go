package fallback

import (
	"context"
	"math"
	"slices"
	"sync/atomic"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
)

// A sweep compares what was seen with what the remote holds, after it has lost data.
type sweep struct {
	wanted atomic.Bool // some counter is known to be missing, or could not be compared
	losses uint32      // the sum of the remote's counts of data loss at the last sweep
}

// restore puts back what the remote has lost, without waiting for a call.
func (s *Store) restore(ctx context.Context) {
	var losses uint32
	for spread := range math.MaxUint8 + 1 {
		losses += s.remote.DataLoss(limiter.Key{byte(spread)}).Count
	}
	if !s.sweep.wanted.Swap(false) && losses == s.sweep.losses {
		return
	}
	s.sweep.losses = losses
	for below := math.MaxInt; below > 0; {
		if ctx.Err() != nil {
			s.sweep.wanted.Store(true) // the next sweep does the rest
			return
		}
		var peeks []limiter.Check
		var counts []uint32
		if peeks, counts, below = s.nextSuspects(below); len(peeks) == 0 {
			continue
		}
		results := make([]limiter.Result, len(peeks))
		restores, _ := s.ask(ctx, nil, peeks, results) // the results say which failed
		s.noteChecked(peeks, results, counts)
		if len(restores) > 0 {
			_, _ = s.ask(ctx, restores, nil, nil) // a counter stays missing until an answer shows otherwise
		}
	}
}

// nextSuspects returns checks that peek at counters which the remote may have lost,
// each with its count of data loss, and where in the table to go on.
func (s *Store) nextSuspects(below int) (peeks []limiter.Check, counts []uint32, next int) {
	const mostVisits = 16 * chunkSize // keeps calls from waiting for the lock
	s.mu.Lock()
	defer s.mu.Unlock()
	visits := 0
	next = s.table.Visit(below, func(e *memory.Entry[known]) bool {
		k, loss := &e.Value, s.remote.DataLoss(e.Key())
		if visits++; !k.suspect(loss) {
			return visits < mostVisits
		}
		switch peek := k.Check(e.Key()); {
		case !peek.Limit.Durable():
		case s.remote.Reachable(e.Key()):
			peek.Descriptor = uint16(len(peeks))
			peeks, counts = append(peeks, peek), append(counts, loss.Count)
		default:
			s.sweep.wanted.Store(true)
		}
		return visits < mostVisits && len(peeks) < chunkSize
	})
	return peeks, counts, next
}

// suspect reports whether the remote may lack what was seen of the counter.
func (k *known) suspect(loss store.DataLoss) bool {
	return k.seen.Since != 0 && k.seenAt >= loss.FlushedAt && (k.checked != loss.Count || k.missing)
}

// unrestoredLocked returns the hits of the counters that a sweep has yet to compare or put back.
func (s *Store) unrestoredLocked(now limiter.Instant) (hits float64) {
	if !s.sweep.wanted.Load() {
		return 0
	}
	s.table.Visit(math.MaxInt, func(e *memory.Entry[known]) bool {
		if k := &e.Value; k.suspect(s.remote.DataLoss(e.Key())) {
			if l := k.Check(e.Key()).Limit; l.Durable() {
				hits += k.seen.Restorable(&l, now)
			}
		}
		return true
	})
	return hits
}

func (s *Store) noteChecked(peeks []limiter.Check, results []limiter.Result, counts []uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range peeks {
		if e := s.table.Find(peeks[i].Key); results[i].Source != limiter.Decided {
			s.sweep.wanted.Store(true)
		} else if e != nil {
			e.Value.checked = counts[i]
		}
	}
}

// lostLocked returns the corrections that put back what a result's usage lacks of the one seen before.
func (s *Store) lostLocked(k *known, c *limiter.Check, r *limiter.Result) []limiter.Check {
	seen, found := &k.seen, &r.Usage
	if through, _ := found.Restored(); found.Since == seen.Since && found.Written >= seen.Written || through >= seen.Written {
		return nil
	}
	if !c.Limit.Durable() || r.At >= seen.Expires() || k.seenAt < s.remote.DataLoss(c.Key).FlushedAt {
		return nil
	}
	return restoration(c, seen, found, r.At)
}

// restoration returns the corrections that add to found what it lacks of seen.
//
// A record that began after the loss holds the hits made since, and says how much it
// has of the one before. Each replica adds only the difference, so the counter ends
// with the latest copy that any replica has, plus the new hits.
func restoration(c *limiter.Check, seen, found *limiter.Usage, now limiter.Instant) (corrections []limiter.Check) {
	l, at := &c.Limit, found.Since
	through, held := found.Restored()
	if found.Since <= seen.Since { // it is missing, or an older copy of the same record
		at, held = now, found.Restorable(l, now)
	}
	hits := seen.Restorable(l, at)
	restore := func(cost float64, origin limiter.Origin) {
		correction := c.Correction(limiter.Restore, cost, origin)
		correction.Restoring = &limiter.Restoring{If: through, Then: through, Hits: held}
		corrections = append(corrections, correction)
	}

	batches, lacking := seen.History(l, at), hits-held
	amounts := make([]float64, len(batches))
	for i, b := range batches {
		// A period that has ended gets at least what it is short of. It may be owed more, if some of its use was written back.
		if l.Algorithm == limiter.Meter && b.Origin.Until <= at {
			p, _ := found.PeriodAt(b.Origin.From)
			if amounts[i] = max(b.Hits-p.Used, 0); l.IsRecent(b.Origin.Until, at) {
				lacking -= amounts[i]
			}
		}
	}
	for i, b := range slices.Backward(batches) {
		if l.Algorithm != limiter.Meter || l.IsRecent(b.Origin.Until, at) {
			more := max(min(b.Hits-amounts[i], lacking), 0)
			amounts[i], lacking = amounts[i]+more, lacking-more
		}
		if amounts[i] > 0 {
			restore(amounts[i], b.Origin)
		}
	}
	// A later copy may have less, after a refund, a give-back or a reset. One that adds
	// nothing must still leave its time, or an older copy with more would be restored after it.
	if lacking < 0 || len(corrections) == 0 {
		if l.Algorithm == limiter.SlidingWindow || l.Algorithm == limiter.SlidingLog {
			// These give back only hits since the origin, and restored hits keep their own times.
			at = max(now.Add(-l.Window()/60*59), 1)
		}
		restore(min(lacking, 0), limiter.Origin{At: at})
	}
	corrections[len(corrections)-1].Restoring = &limiter.Restoring{If: through, Then: seen.Written, Hits: hits}
	if banned := seen.BannedUntil(l); banned > now {
		corrections = append(corrections, c.Correction(limiter.Ban, 0, limiter.Origin{Until: banned}))
	}
	return corrections
}
