package redis

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// Patience returns until when a call may wait for Redis: three quarters of the
// time to its deadline, up to [Options.MaxWait]. Cancellation does not end the
// wait, since Envoy cancels calls that report work already done.
func (s *Store) Patience(ctx context.Context) time.Time {
	now, patience := time.Now(), s.maxWait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, deadline.Sub(now)*3/4)
	}
	return now.Add(patience)
}

// Attempt asks Redis to decide a call, and waits until the given time at most.
//
// Where slots are enforced the call goes in parts, each decided atomically but
// apart from the others; [limiter.Reconcile] makes one decision of them.
// Each check's Fate says whether it was decided and, if not, whether it may have
// been counted. The error is the cause of one such failure.
func (s *Store) Attempt(call []limiter.Check, until time.Time) error {
	a := attempts.Get().(*attempt)
	defer attempts.Put(a)
	a.begin(s, call, time.Until(until))
	defer a.end()

	grain := s.grain()
	for i := range call {
		a.assign(i, grain, 0)
	}
	a.submit(0)
	var failure error
	for collected := 0; collected < len(a.parts); { // a part that is split adds more
		if err := a.collect(a.parts[collected]); err != nil {
			failure = err
		}
		collected++
	}
	return failure
}

// An attempt is one call's way through Redis.
type attempt struct {
	store    *Store
	call     []limiter.Check
	parts    []*request
	patience time.Duration
	timer    *time.Timer
	late     bool
}

var attempts = sync.Pool{New: func() any { return &attempt{timer: time.NewTimer(time.Hour)} }}

func (a *attempt) begin(s *Store, call []limiter.Check, patience time.Duration) {
	a.store, a.call, a.patience, a.late = s, call, patience, patience <= 0
	a.timer.Reset(patience)
}

func (a *attempt) end() {
	a.timer.Stop()
	clear(a.parts)
	a.store, a.call, a.parts = nil, nil, a.parts[:0]
}

// assign adds a check to the part, among those from first on, that its key belongs to.
func (a *attempt) assign(index int, g grain, first int) {
	c := &a.call[index]
	group := g.groupOf(c.Key)
	at := slices.IndexFunc(a.parts[first:], func(r *request) bool { return r.group == group })
	if at < 0 {
		at = len(a.parts) - first
		a.parts = append(a.parts, newRequest(group, a.patience))
	}
	a.parts[first+at].add(index, c)
}

// submit queues the parts from first on.
func (a *attempt) submit(first int) {
	for _, r := range a.parts[first:] {
		if len(r.checks) < len(a.call) {
			for i := range r.checks {
				r.checks[i].Role = r.checks[i].Role.Apart()
			}
		}
		if a.late {
			r.finish(errNotSentInTime)
		} else if err := a.store.routes.shard(r.group.partition).enqueue(r); err != nil {
			r.finish(err)
		}
	}
}

// collect waits for a part and sets the outcomes of its checks.
func (a *attempt) collect(r *request) error {
	if !a.await(r) {
		a.store.metrics.timeouts.Inc()
		if r.stage.CompareAndSwap(queued, abandoned) {
			r.fail(a.call, limiter.NotSent)
			return errNotSentInTime
		}
		r.fail(a.call, limiter.Lost)
		return errNoAnswerInTime
	}
	defer requestPool.Put(r)

	err := r.err
	if finer, ok := finerGrain(err); ok && finer > r.group.grain {
		first := len(a.parts)
		for _, place := range r.places {
			a.assign(place, finer, first)
		}
		a.submit(first)
		return nil
	}
	if err != nil {
		r.fail(a.call, fateAfter(err))
		return err
	}
	r.report(a.call)
	return nil
}

// await reports whether the request finished in time.
func (a *attempt) await(r *request) bool {
	if !a.late {
		select {
		case <-r.done:
			return true
		case <-a.timer.C:
			a.late = true
		}
	}
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
