// Package fallback keeps limiting when a shared store cannot, and puts back what
// that store loses. It remembers the usage that the store last reported of each
// counter, and uses it twice:
//
//   - A call that the store does not answer is decided in process, and what it
//     spent is written back later.
//   - Usage of an hour or more that the store has lost is restored.
//
// The memory is bounded, and is one replica's view. Deciding in process is therefore
// approximate: each replica grants its share of what it believes is left (see
// share.go), and believes that a caller it has not seen has everything left.
package fallback

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
)

// A Remote is a store that replicas share, and that may fail. It may decide just
// a part of a call. It never leaves a GiveBack unapplied.
type Remote interface {
	limiter.Store
	// Reachable reports whether the key, and all of the same spread, are worth a call.
	Reachable(limiter.Key) bool
	// DataLoss tells what the store has lost of the keys of this one's spread.
	DataLoss(limiter.Key) store.DataLoss
	// Replicas returns how many replicas share the store.
	Replicas() int
	// Watch has see called with the checks that the store sends by itself, and their results.
	Watch(see func([]limiter.Check, []limiter.Result))
}

// Options configure a [Store].
type Options struct {
	Policy      Policy
	MemoryLimit int              // bytes; [memory.DefaultLimit] if 0
	Clock       func() time.Time // [time.Now] if nil
	Losses      *store.Losses
	Registerer  prometheus.Registerer

	// Manual starts no goroutine. The caller must then call [Store.CatchUp].
	Manual bool
}

// A Store is a [limiter.Store] in front of a [Remote]. It is safe for concurrent use.
type Store struct {
	remote   Remote
	policy   Policy
	clock    store.Clock // the remote's
	losses   *store.Losses
	replicas atomic.Int64
	answers  atomic.Uint64 // from the remote, so far

	fallbacks, writtenBack, restored prometheus.Counter

	mu      sync.Mutex
	table   *memory.Table[known]
	waiting unsentKeys

	metersSending int // records of metered use that have left waiting, and have no result yet

	catchingUp sync.Mutex
	sweep      sweep
	stop       context.CancelFunc
	workers    sync.WaitGroup
}

// known is what this replica knows of a counter.
type known struct {
	memory.Subject
	seen   limiter.Usage   // as the remote last reported it
	seenAt limiter.Instant // 0 if it never has
	answer uint64          // the number of the answer that seen came with
	pace   limiter.Usage   // what this replica has admitted lately; see paceLimit

	estimate *estimate // from the first call decided in process, until the remote answers again
	unsent   *unsent
	sending  float64 // hits that have left unsent, and are not known to have arrived

	checked uint32 // the [store.DataLoss] count at which seen was last compared with the remote
	missing bool   // the remote lacks some of seen
}

// New returns a store, which must be closed.
func New(remote Remote, o Options) *Store {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(o.Registerer).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	s := &Store{
		remote: remote, policy: o.Policy, clock: store.Clock{Local: o.Clock}, losses: o.Losses,
		fallbacks:   counter("ratelimit_store_fallback_decisions_total", "Calls that the store did not decide, in whole or in part."),
		writtenBack: counter("ratelimit_store_written_back_total", "Corrections written to the store after a failure."),
		restored:    counter("ratelimit_store_restored_counters_total", "Counters that the store had lost, and that were put back."),
	}
	promauto.With(o.Registerer).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ratelimit_store_unsent_hits", Help: "Hits on limits of an hour or more that wait to be written to the store.",
	}, func() float64 { return float64(s.waiting.durableHits.Load()) })
	s.replicas.Store(int64(remote.Replicas()))
	s.table = memory.NewTable(cmp.Or(o.MemoryLimit, memory.DefaultLimit), func(e *memory.Entry[known], evicted bool) {
		if u := e.Value.unsent; u != nil {
			s.waiting.remove(e.Key(), u)
			if evicted {
				s.losses.Report(store.Evicted, u.hits(s.clock.Now()))
			}
		}
	})
	s.table.Instrument(o.Registerer, &s.mu, s.clock.Now)
	remote.Watch(s.overhear)

	ctx, stop := context.WithCancel(context.Background())
	if s.stop = stop; !o.Manual {
		s.workers.Go(func() { s.catchUpUntil(ctx) })
	}
	return s
}

// Close restores and writes back what it can before ctx ends, reports the hits that
// are still unsent or unrestored as lost, and stops.
func (s *Store) Close(ctx context.Context) {
	s.stop()
	s.workers.Wait()
	s.CatchUp(ctx)
	// A short outage must not cost a bill its hits because a rollout fell into it.
	for range closeAttempts {
		if s.waiting.durableHits.Load() == 0 && !s.sweep.wanted.Load() || ctx.Err() != nil {
			break
		}
		time.Sleep(catchUpInterval)
		s.CatchUp(ctx)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	lost := s.unrestoredLocked(now)
	for k := range s.waiting.all(func(limiter.Key) bool { return true }) {
		lost += s.table.Find(k).Value.unsent.hits(now)
	}
	s.losses.Report(store.Stopped, lost)
}

// Apply implements [limiter.Store]. It fails only under the [Error] policy.
func (s *Store) Apply(ctx context.Context, call []limiter.Check, results []limiter.Result) error {
	// A caller's own usage goes back with its next call, ahead of the queue.
	restores, err := s.ask(ctx, s.takeOverdue(call), call, results)
	if len(restores) > 0 && err == nil && !slices.ContainsFunc(call, func(c limiter.Check) bool { return c.Kind.Corrects() }) {
		// The remote decided on usage that it had lost. Put that back, and ask again.
		for i := range call {
			if c, r := &call[i], &results[i]; c.Cost > 0 && r.Charged != limiter.Free {
				restores = slices.Insert(restores, 0, c.Undo(r))
				s.unpace(c, r)
				if r.Charged == limiter.Announced {
					restores = append(restores, c.Correction(limiter.Announce, 1, limiter.Origin{}))
				}
			}
		}
		_, err = s.ask(ctx, restores, call, results)
	}
	if err == nil {
		return nil
	}
	s.fallbacks.Inc()
	if giveBacks := s.decide(call, results); len(giveBacks) > 0 {
		_, _ = s.ask(ctx, giveBacks, nil, nil) // what fails is made later
	}
	if s.policy == Error {
		return fmt.Errorf("store: %w", err)
	}
	return nil
}

// ask sends some corrections and a call to the remote, as one, and notes what it
// says. It returns the corrections that would restore what the remote has lost.
func (s *Store) ask(ctx context.Context, corrections, call []limiter.Check, results []limiter.Result) (restores []limiter.Check, err error) {
	checks, all := call, results
	if len(corrections) > 0 {
		checks = slices.Concat(corrections, call)
		all = make([]limiter.Result, len(checks))
		defer func() { copy(results, all[len(corrections):]) }()
	}
	asked, answersBefore := s.clock.Read(), s.answers.Load()
	err = s.remote.Apply(ctx, checks, all)
	answered := s.clock.Read()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers.Add(1)
	for i := range corrections {
		s.noteSentLocked(&checks[i], &all[i])
	}
	for i := range checks {
		if c, r := &checks[i], &all[i]; r.Source == limiter.Decided {
			s.clock.Observe(r.At, asked, answered)
			restores = s.observeLocked(c, r, answersBefore, restores)
		}
	}
	s.table.Tidy(s.clock.At(answered), memory.TidyEffort*len(checks))
	return restores, err
}

// overhear notes what the remote's own corrections have left, so that a restore does not undo them.
// The counter may be new to this replica: the parts of a call are given back before its answer comes.
func (s *Store) overhear(checks []limiter.Check, results []limiter.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers.Add(1)
	for i := range checks {
		if results[i].Source == limiter.Decided {
			s.observeLocked(&checks[i], &results[i], 0, nil) // the next sweep restores what is missing
		}
	}
}

// observeLocked keeps the usage that came with a result. If that lacks what was
// seen before, it keeps what was seen instead, and appends the corrections that restore it.
//
// Answers on two connections may pass each other, and the older one then looks like
// a loss. So only a question that was sent after the other answer had come can show
// one. answersBefore is how many had come when this one was sent.
func (s *Store) observeLocked(c *limiter.Check, r *limiter.Result, answersBefore uint64, restores []limiter.Check) []limiter.Check {
	e := s.table.Open(c.Key)
	k := &e.Value
	k.Note(c)
	s.paceLocked(k, c, r)

	if raced := k.answer > answersBefore; !raced || r.At >= k.seenAt {
		lost := s.lostLocked(k, c, r)
		if k.missing = len(lost) > 0; !k.missing {
			k.seen, k.seenAt, k.answer, k.estimate = r.Usage, r.At, s.answers.Load(), nil
		} else if s.sweep.wanted.Store(true); !raced && !slices.ContainsFunc(restores, func(other limiter.Check) bool { return other.Key == c.Key }) {
			restores = append(restores, lost...)
		}
	}
	s.keepLocked(e, c, r)
	return restores
}

// keepLocked renews an entry's lease after a check.
func (s *Store) keepLocked(e *memory.Entry[known], c *limiter.Check, r *limiter.Result) {
	k := &e.Value
	lease := memory.LeaseOf(&k.seen, c, r)
	// The pace outlasts a fixed window that has just ended, and a bucket that is full again.
	lease.Until, lease.HeapBytes = max(lease.Until, k.pace.Expires()), lease.HeapBytes+k.pace.HeapBytes()+k.RowBytes()
	if k.estimate != nil {
		lease.Until, lease.HeapBytes = max(lease.Until, k.estimate.believed.Expires()), lease.HeapBytes+k.estimate.bytes()
	}
	if k.missing {
		lease.Spent = 1
	}
	if k.unsent != nil {
		lease.Until, lease.HeapBytes, lease.Spent = max(lease.Until, k.unsent.expires()), lease.HeapBytes+k.unsent.bytes(), memory.Irreplaceable
	}
	s.table.Keep(e, r.At, lease)
}
