package redis

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

// A doubt is a charge that a counter must not keep, and that a loss of data could
// bring back: Redis may lose the give-back, or the receipt that shows the need for
// one, while some replica restores a copy of the counter that holds the charge.
//
// So the store looks at the counter again once the replicas have had time to restore
// it. If the copy is late enough to hold the charge, it gives the charge back, and
// reports it as lost in case it was not there. A caller is never billed on a guess.
type doubt struct {
	giveBack limiter.Check
	from     limiter.Instant // no copy from before this time holds the charge
	noted    time.Time

	// unseen says that the charge left no receipt. A new server may then lack it, and
	// a replica restore it, although that server has every write known to this replica.
	unseen bool
}

// doubts holds them, up to maxBacklog.
type doubts struct {
	// On Redis's clock: when it was last found to have lost a write of this replica's, and to be a new server without that.
	lostAt, movedAt atomic.Int64

	mu   sync.Mutex
	open []doubt
}

func (d *doubts) add(more ...doubt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open = append(d.open, more[:min(maxBacklog-len(d.open), len(more))]...)
}

// note keeps a doubt about the charge that a correction gives back.
func (d *doubts) note(giveBack limiter.Check, from limiter.Instant, unseen bool) {
	if giveBack.Cost > 0 && giveBack.Limit.Durable() {
		d.add(doubt{giveBack, from, time.Now(), unseen})
	}
}

// noteUnanswered keeps doubts about the charges of the give-backs that Redis did not answer.
func (d *doubts) noteUnanswered(checks []limiter.Check, results []limiter.Result) {
	for i := range checks {
		if c := &checks[i]; c.Kind == limiter.GiveBack && results[i].Source != limiter.Decided {
			d.note(*c, c.Origin.At, false)
		}
	}
}

// noteCancelled keeps doubts about the checks of a script that left no receipt.
func (d *doubts) noteCancelled(checks []limiter.Check, sent limiter.Instant) {
	const clockError = 5 * time.Millisecond // sent is an estimate of Redis's time
	for i := range checks {
		if c := &checks[i]; c.Kind == limiter.Spend {
			d.note(c.Correction(limiter.GiveBack, c.Cost, limiter.Origin{At: sent}), sent.Add(-clockError), true)
		} else if c.Kind == limiter.Record {
			d.note(c.Correction(limiter.GiveBack, c.Cost, c.Origin), sent.Add(-clockError), true)
		}
	}
}

// mayBeBack reports whether Redis has had a loss that could bring the doubt's charge back.
func (d *doubts) mayBeBack(one *doubt) bool {
	return limiter.Instant(d.lostAt.Load()) > one.from || one.unseen && limiter.Instant(d.movedAt.Load()) > one.from
}

// take removes up to backlogChunk of the doubts that are due.
func (d *doubts) take(due func(*doubt) bool) (taken []doubt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open = slices.DeleteFunc(d.open, func(one doubt) bool {
		take := len(taken) < backlogChunk && due(&one)
		if take {
			taken = append(taken, one)
		}
		return take
	})
	if len(d.open) == 0 {
		d.open = nil
	}
	return taken
}

// resolveDoubts settles the doubts whose counters have had time to be restored, or all if the store is closing.
func (s *Store) resolveDoubts(ctx context.Context, closing bool) {
	now := time.Now()
	isDue := func(d *doubt) bool {
		key := d.giveBack.Key
		return s.Reachable(key) && (closing || now.Sub(d.noted) > doubtPeriod && !s.journals[s.grain().groupOf(key).partition].inDoubt(now))
	}
	for answered := true; answered && ctx.Err() == nil; {
		due := s.doubts.take(isDue)
		if len(due) == 0 {
			return
		}
		peeks, results := make([]limiter.Check, len(due)), make([]limiter.Result, len(due))
		for i := range due {
			peeks[i] = due[i].giveBack.Correction(limiter.Peek, 0, limiter.Origin{})
		}
		answered = s.sendOwn(peeks, results, max(s.maxWait, DefaultMaxWait))
		for i, d := range due {
			switch through, _ := results[i].Usage.Restored(); {
			case results[i].Source != limiter.Decided:
				s.doubts.add(d)
			case through >= d.from && s.doubts.mayBeBack(&d):
				s.backlog.add(d.giveBack)
				s.backlog.losses.Report(store.Unconfirmed, d.giveBack.Cost)
			}
		}
	}
}

// inDoubt reports whether replicas may still be restoring what Redis has lost.
func (j *journal) inDoubt(now time.Time) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return now.Before(j.doubtUntil)
}
