package redis

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// Apply implements [limiter.Store]. It waits for three quarters of the time to
// the deadline, up to [Options.MaxWait]. Cancellation does not end the wait, since
// Envoy cancels calls that report work already done.
//
// Where a script cannot hold all its keys, a call goes in parts, and a refusal
// gives back what the other parts charged. If a part fails, the others stand:
// the caller is to complete the call, and pass it to [limiter.Reconcile].
//
// A Spend that is [limiter.Unapplied] may have reached Redis. The store then gives it back.
func (s *Store) Apply(ctx context.Context, call []limiter.Check, results []limiter.Result) error {
	now, wait := time.Now(), s.maxWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, deadline.Sub(now)*3/4)
	}
	until := now.Add(wait)
	inParts, err := s.send(call, results, until, wait)
	if err != nil {
		s.doubts.noteUnanswered(call, results)
		return err
	}
	if !inParts {
		return nil
	}
	var corrections []limiter.Check
	limiter.Reconcile(call, results, func(_ int, c limiter.Check) { corrections = append(corrections, c) })
	if made := make([]limiter.Result, len(corrections)); len(made) > 0 && !s.correct(corrections, made, time.Until(until)) {
		s.doubts.noteUnanswered(corrections, made)
	}
	return nil
}

// send has Redis decide a call, and waits until the given time, which is wait from now. The error is the
// cause for one of the checks that were not decided.
func (s *Store) send(call []limiter.Check, results []limiter.Result, until time.Time, wait time.Duration) (inParts bool, err error) {
	a := attempts.Get().(*attempt)
	defer attempts.Put(a)
	a.store, a.call, a.results, a.until, a.wait = s, call, results, until, wait
	defer a.end()

	grain := s.grain()
	for i := range call {
		a.assign(i, grain, 0)
	}
	a.submit(0)
	for collected := 0; collected < len(a.parts); { // a part that is split adds more
		if failure := a.collect(a.parts[collected]); failure != nil {
			err = failure
		}
		collected++
	}
	return len(a.parts) > 1, err
}

// An attempt is one call's way through Redis.
type attempt struct {
	store   *Store
	call    []limiter.Check
	results []limiter.Result
	parts   []*request
	wait    time.Duration
	until   time.Time
}

var attempts = sync.Pool{New: func() any { return new(attempt) }}

func (a *attempt) end() {
	clear(a.parts)
	a.store, a.call, a.results, a.parts = nil, nil, nil, a.parts[:0]
}

// assign adds a check to the part, among those from first on, that its key belongs to.
func (a *attempt) assign(index int, g grain, first int) {
	c, key := &a.call[index], a.call[index].Key
	if c.Limit.Algorithm == limiter.Tenant && index > 0 && !c.Kind.Corrects() {
		key = a.call[index-1].Key // it is judged by its bucket
	}
	group := g.groupOf(key)
	at := slices.IndexFunc(a.parts[first:], func(r *request) bool { return r.group == group })
	if at < 0 {
		at = len(a.parts) - first
		a.parts = append(a.parts, newRequest(group, a.wait))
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
		if r.until = a.until; a.wait <= 0 {
			r.finish(errNotSentInTime)
		} else if err := a.store.routes.shard(r.group.partition).enqueue(r); err != nil {
			r.finish(err)
		}
	}
}

// collect waits for a part and sets the results of its checks.
func (a *attempt) collect(r *request) error {
	places, err := r.places, <-r.done
	if r.stage.Load() == finished { // else the shard still has it
		defer r.recycle()
	}
	if finer, ok := finerGrain(err); ok && finer > r.group.grain {
		first := len(a.parts)
		for _, place := range places {
			a.assign(place, finer, first)
		}
		a.submit(first)
		return nil
	}
	if err != nil {
		a.fail(places, err)
		return err
	}
	for i, place := range places {
		a.results[place] = r.results[i]
	}
	return nil
}

// fail sets the results of checks that were not decided. The store answers for a
// correction that may have run, and for every give-back.
func (a *attempt) fail(places []int, err error) {
	unknown := mayHaveRun(err)
	for _, place := range places {
		c, source := &a.call[place], limiter.Unapplied
		if c.Kind == limiter.GiveBack && !unknown {
			a.store.backlog.add(*c)
		}
		if c.Kind == limiter.GiveBack || c.Kind.Corrects() && unknown {
			source = limiter.Pending
		}
		a.results[place] = limiter.Result{Source: source}
	}
}
