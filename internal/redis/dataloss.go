package redis

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

// evictionInterval is the least time between two reports of eviction. Each makes
// the replica check its counters, and a Redis that is full evicts all the time.
const evictionInterval = 5 * time.Second

// evictions paces the reports of lost data.
type evictions struct {
	seen atomic.Bool // Redis has evicted keys since the last report

	mu       sync.Mutex
	reported time.Time
	logged   map[lossCause]time.Time
}

// noteDataLoss raises [Store.DataLoss] for the keys of a journal, or for all if it is nil.
func (s *Store) noteDataLoss(of *journal, flushedAt limiter.Instant) {
	for p := range s.journals {
		if j := &s.journals[p]; j == of || of == nil || s.grain() == anyKeys {
			for old := j.loss.Load(); !j.loss.CompareAndSwap(old, &store.DataLoss{Count: old.Count + 1, FlushedAt: max(old.FlushedAt, flushedAt)}); {
				old = j.loss.Load()
			}
		}
	}
}

// reportEvictions passes on that Redis has evicted keys, if it has and the time has come.
func (s *Store) reportEvictions(now time.Time) {
	e := &s.evictions
	e.mu.Lock()
	due := now.Sub(e.reported) >= evictionInterval && e.seen.Swap(false)
	if due {
		e.reported = now
	}
	e.mu.Unlock()
	if due {
		s.noteDataLoss(nil, 0)
		s.reportDataLoss(evicted, now)
	}
}

// reportDataLoss counts a loss, and logs it unless another partition has just shown the same.
func (s *Store) reportDataLoss(cause lossCause, now time.Time) {
	s.metrics.dataLosses.WithLabelValues(string(cause)).Inc()
	e := &s.evictions
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Sub(e.logged[cause]) < time.Second {
		return
	}
	if e.logged == nil {
		e.logged = map[lossCause]time.Time{}
	}
	e.logged[cause] = now
	switch cause {
	case flushed:
		s.log.Warn("Redis was flushed, so every budget starts afresh")
	case evicted:
		s.log.Warn("Redis is evicting keys; usage of an hour or more is restored as far as the replicas remember it")
	case restarted:
		s.log.Warn("Redis has lost data; usage of an hour or more is restored as far as the replicas remember it")
	}
}
