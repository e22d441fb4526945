package redis

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxQueue = 16384 // requests waiting for one shard

	// A script blocks Redis, and a round trip blocks the calls behind it. Both
	// stop growing at these numbers of checks, though no call is cut in two.
	maxScript    = 400
	maxRoundTrip = 2000
)

// A shard is the queue to one Redis primary. One round trip is under way at a
// time, and takes whatever has queued meanwhile: a lone call leaves at once,
// and batches grow with the load.
type shard struct {
	store   *Store
	name    string
	home    atomic.Uint32 // a partition that it serves, for probes
	breaker *breaker
	stop    context.CancelFunc

	mu     sync.Mutex
	queue  []*request
	closed bool
	wake   chan struct{}

	// The sender's own.
	taken   []*request
	batches []*batch
	open    map[group]*batch
}

func (s *shard) enqueue(r *request) error {
	if !s.breaker.admits(r.patience) {
		return errDown
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return errDown
	case len(s.queue) >= maxQueue:
		return errQueueFull
	}
	s.queue = append(s.queue, r)
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return nil
}

// send makes round trips until ctx ends, and then fails what is left.
func (s *shard) send(ctx context.Context) {
	for closed := false; !closed; {
		select {
		case <-s.wake:
		case <-ctx.Done():
			closed = true
		}
		runtime.Gosched() // calls that are ready to run join this batch; with none it costs nothing
		s.mu.Lock()
		s.taken, s.queue, s.closed = s.queue, s.taken[:0], closed
		s.mu.Unlock()

		for rest := s.taken; len(rest) > 0; {
			rest = s.roundTrip(ctx, rest)
		}
		clear(s.taken)
	}
}

// roundTrip sends as many of the requests as fit, and returns the others.
func (s *shard) roundTrip(ctx context.Context, requests []*request) []*request {
	if !s.breaker.up() || ctx.Err() != nil {
		for _, r := range requests {
			r.finish(errDown)
		}
		return nil
	}
	batches, rest, patience := s.pack(requests)
	if len(batches) == 0 {
		return rest
	}
	calls := make([]scriptCall, len(batches))
	for i, b := range batches {
		keys, args := b.args()
		calls[i] = s.store.decide.call(ctx, keys, args)
	}

	start := time.Now()
	s.store.decide.run(ctx, s.store.client, calls)
	took := time.Since(start)
	s.store.metrics.roundTrips.Observe(took.Seconds())

	var failure error
	for i, b := range batches {
		if err := s.answer(b, calls[i]); err != nil {
			failure = err
		}
	}
	s.breaker.record(failure, took, patience)
	return rest
}

// pack fills batches from the front of requests. It also returns how long those
// callers are willing to wait, on average. Corrections count only if they are
// alone: writing back is patient, and would hide that the calls beside it time out.
func (s *shard) pack(requests []*request) (batches []*batch, rest []*request, patience time.Duration) {
	clear(s.open)
	used, checks, callers := 0, 0, time.Duration(0)
	for ; len(requests) > 0 && checks < maxRoundTrip; requests = requests[1:] {
		r := requests[0]
		if !r.stage.CompareAndSwap(queued, sent) {
			continue
		}
		b := s.open[r.group]
		if b == nil || len(b.keyOf)+len(r.checks) > maxScript {
			if used == len(s.batches) {
				s.batches = append(s.batches, newBatch())
			}
			b = s.batches[used]
			s.open[r.group] = b
			used++
		}
		b.add(r, s.store.keys)
		checks += len(r.checks)
		if callers == 0 {
			patience = r.patience
		}
		if r.spends() {
			callers++
			patience += (r.patience - patience) / callers
		}
	}
	return s.batches[:used], requests, patience
}

// answer finishes a batch's requests. It returns an error that speaks against the shard.
func (s *shard) answer(b *batch, call scriptCall) error {
	defer b.reset()
	s.store.metrics.scripts.Inc()
	s.store.metrics.requests.Add(float64(len(b.requests)))
	reply, err := call.Slice()
	if err == nil {
		err = b.distribute(reply)
	}
	finer, resplit := finerGrain(err)
	if finer == onePartition {
		s.store.slotted.Store(true)
	}
	for _, r := range b.requests {
		r.finish(err)
	}
	if err == nil || resplit {
		return nil
	}
	s.store.metrics.errors.Inc()
	return err
}
