// Package store holds what the layers of the stack of stores have in common.
// The stack is refusals(fallback(redis, memory)), and each layer is a [limiter.Store].
package store

import (
	"cmp"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// DataLoss tells what a shared store has lost of a group of keys.
type DataLoss struct {
	// Count rises each time that it may have lost some.
	Count uint32
	// FlushedAt is when it was last found emptied on purpose. What it held before must stay gone.
	FlushedAt limiter.Instant
}

// A Cause is a way in which usage is lost.
type Cause string

// The causes.
const (
	BacklogFull Cause = "backlog_full" // too many corrections were waiting for Redis
	Evicted     Cause = "evicted"      // the process had no memory left for the counter
	Stopped     Cause = "stopped"      // the process stopped while Redis was away, or was being restored
	Unconfirmed Cause = "unconfirmed"  // Redis did not answer, and then lost data or was moving a slot
)

// logInterval is the least time between two log lines about lost usage.
const logInterval = 10 * time.Second

// Losses reports usage that no store will ever hold, in a metric and in the log.
// It is safe for concurrent use. A nil *Losses reports nothing.
type Losses struct {
	log  *slog.Logger
	hits *prometheus.CounterVec

	mu       sync.Mutex
	unlogged map[Cause]float64
	waiting  bool // a line was written less than logInterval ago
}

// NewLosses returns a reporter. Both arguments may be nil.
func NewLosses(log *slog.Logger, r prometheus.Registerer) *Losses {
	l := &Losses{log: cmp.Or(log, slog.Default()), unlogged: map[Cause]float64{}}
	l.hits = promauto.With(r).NewCounterVec(prometheus.CounterOpts{
		Name: "ratelimit_store_lost_hits_total", Help: "Hits, refunds and give-backs that the counters may be missing for good.",
	}, []string{"cause"})
	for _, cause := range []Cause{BacklogFull, Evicted, Stopped, Unconfirmed} {
		l.hits.WithLabelValues(string(cause))
	}
	return l
}

// Report notes that so many hits were lost.
func (l *Losses) Report(cause Cause, hits float64) {
	if l == nil || hits <= 0 {
		return
	}
	l.hits.WithLabelValues(string(cause)).Add(hits)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unlogged[cause] += hits
	if !l.waiting || cause == Stopped {
		l.logLocked()
	}
}

func (l *Losses) logLocked() {
	if l.waiting = len(l.unlogged) > 0; !l.waiting {
		return
	}
	for cause, hits := range l.unlogged {
		l.log.Warn("usage was lost", "cause", string(cause), "hits", int64(hits))
	}
	clear(l.unlogged)
	time.AfterFunc(logInterval, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.logLocked()
	})
}
