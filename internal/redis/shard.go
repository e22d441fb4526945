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

	// A script blocks Redis, and a round trip blocks the calls in it. Both stop
	// growing at these numbers of checks, though no call is cut in two.
	maxScript    = 400
	maxRoundTrip = 2000

	maxLanes = 16 // round trips that may be under way at once
)

// A shard is the queue to one Redis primary. A round trip takes whatever has
// queued since the last: a lone call leaves at once, and batches grow with the load.
type shard struct {
	store   *Store
	name    string
	served  atomic.Pointer[[]partition]
	breaker *breaker
	stop    context.CancelFunc
	wake    chan struct{} // for an idle lane

	mu        sync.Mutex
	queue     []*request
	closed    bool
	pace      pace
	deadlines deadlines
	alarm     *time.Timer
	alarmSet  bool
}

// home returns the partition that holds the shard's list of replicas.
func (s *shard) home() partition { return homeOf(*s.served.Load()) }

func (s *shard) startLanes(ctx context.Context) {
	s.alarm = time.AfterFunc(time.Hour, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.alarmSet = false
		s.pace.noteAlarm(time.Now(), len(s.queue))
		s.summonLocked()
	})
	s.deadlines.timer = time.AfterFunc(time.Hour, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.store.metrics.timeouts.Add(float64(s.deadlines.expire(time.Now())))
	})
	for range maxLanes {
		s.store.workers.Go(func() { (&lane{shard: s, open: map[group]*batch{}}).run(ctx) })
	}
}

func (s *shard) enqueue(r *request) error {
	if !s.breaker.admits(r.wait) {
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
	s.deadlines.watch(r)
	if s.queue = append(s.queue, r); len(s.queue) == 1 || s.pace.gathers() {
		s.summonLocked()
	}
	return nil
}

// summonLocked has a lane come for the queue as soon as one may leave.
func (s *shard) summonLocked() {
	if len(s.queue) == 0 {
		return
	}
	if wait := s.pace.wait(len(s.queue)); wait <= 0 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	} else if !s.alarmSet {
		s.alarmSet = true
		s.alarm.Reset(wait)
	}
}

// depart exchanges the queue for an empty one, if a round trip may leave.
func (s *shard) depart(empty []*request, closing bool) []*request {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = s.closed || closing; len(s.queue) == 0 {
		return empty
	}
	if !closing && s.pace.wait(len(s.queue)) > 0 {
		s.summonLocked()
		return empty
	}
	taken := s.queue
	s.queue = empty
	s.pace.depart(time.Now(), len(taken))
	return taken
}

func (s *shard) arrive(took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pace.arrive(took, len(s.queue))
}

// release stops watching the deadlines of requests that are about to be finished.
func (s *shard) release(requests []*request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range requests {
		s.deadlines.unwatch(r)
	}
}

// A lane makes one round trip at a time.
type lane struct {
	*shard
	taken   []*request
	batches []*batch
	open    map[group]*batch
}

// run makes round trips until ctx ends, and then fails what is left.
func (l *lane) run(ctx context.Context) {
	for closing := false; !closing; {
		select {
		case <-l.wake:
		case <-ctx.Done():
			closing = true
		}
		for {
			runtime.Gosched() // calls that are ready to run join this batch; with none it costs nothing
			if l.taken = l.depart(l.taken[:0], closing); len(l.taken) == 0 {
				break
			}
			start := time.Now()
			for rest := l.taken; len(rest) > 0; {
				rest = l.send(ctx, rest)
			}
			clear(l.taken)
			l.arrive(time.Since(start))
		}
	}
}

// send sends as many of the requests as fit in a round trip, and returns the others.
func (l *lane) send(ctx context.Context, requests []*request) []*request {
	if !l.breaker.up() || ctx.Err() != nil {
		l.release(requests)
		for _, r := range requests {
			r.finish(errDown)
		}
		return nil
	}
	batches, rest, u := l.pack(requests)
	if len(batches) == 0 {
		return rest
	}
	s, start := l.store, time.Now()
	var failure error
	took := s.roundTrip(ctx, batches, func(b *batch, reply *reply, err error) {
		s.metrics.scripts.Inc()
		s.metrics.requests.Add(float64(len(b.requests)))
		switch finer, resplit := finerGrain(err); {
		case finer == onePartition:
			s.slotted.Store(true)
		case err != nil && !resplit:
			s.metrics.errors.Inc()
			failure = err
		}
		l.release(b.requests)
		s.finish(b, reply, err)
	})
	s.metrics.roundTrips.Observe(took.Seconds())
	l.breaker.record(failure, start, withoutOwnDelay(took, u.wait), u)
	return rest
}

// pack fills batches from the front of requests. It also returns their urgency. Background
// work counts only if it is alone: it waits long, which would hide that the calls beside it time out.
func (l *lane) pack(requests []*request) (batches []*batch, rest []*request, all urgency) {
	clear(l.open)
	used, checks, callers := 0, 0, time.Duration(0)
	for ; len(requests) > 0 && checks < maxRoundTrip; requests = requests[1:] {
		r := requests[0]
		if !r.stage.CompareAndSwap(queued, sent) {
			continue
		}
		b := l.open[r.group]
		if b == nil || len(b.keyOf)+len(r.checks) > maxScript {
			if used == len(l.batches) {
				l.batches = append(l.batches, newBatch())
			}
			b = l.batches[used]
			b.reset(r.group)
			l.open[r.group] = b
			used++
		}
		b.add(r, l.store.keys)
		checks += len(r.checks)
		u := r.urgency()
		if callers == 0 {
			all = u
		}
		if !u.background {
			callers++
			all.wait += (u.wait - all.wait) / callers
		}
	}
	return l.batches[:used], requests, all
}
