package redis

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// A request is the part of a call that one script decides atomically. It holds
// copies, since its caller may stop waiting while the script runs.
type request struct {
	group   group
	checks  []limiter.Check
	results []limiter.Result
	places  []int         // of each check in the call
	wait    time.Duration // how long its caller waits for it
	until   time.Time

	stage atomic.Int32
	done  chan error // receives once: nil if the results are set

	earlier, later *request // in its shard's list of those who wait
}

// The stages of a request. Its answer and its deadline race to move it on.
const (
	queued    int32 = iota
	sent            // it is in a script
	finished        // its caller gets the results, or the error
	withdrawn       // its caller left before it was sent, so it never will be
	deserted        // its caller left after it was sent, so the store must undo its charges
)

// A grain says which keys may meet in one script.
type grain uint8

const (
	anyKeys      grain = iota // one server, without slots
	onePartition              // slots are enforced, or a proxy picks a shard for each script
	oneKey                    // a slot is migrating, and its keys may be on either side
)

// A group is a set of keys that may meet in one script.
type group struct {
	grain     grain
	partition partition
	key       limiter.Key
}

func (g grain) groupOf(k limiter.Key) group {
	switch g {
	case anyKeys:
		return group{}
	case onePartition:
		return group{grain: g, partition: partitionOf(k)}
	default:
		return group{g, partitionOf(k), k}
	}
}

var requestPool = sync.Pool{New: func() any { return &request{done: make(chan error, 1)} }}

func newRequest(g group, wait time.Duration) *request {
	r := requestPool.Get().(*request)
	r.group, r.wait = g, wait
	r.stage.Store(queued)
	return r
}

func (r *request) recycle() {
	const usual = 64
	if cap(r.checks) <= usual {
		r.checks, r.results, r.places = r.checks[:0], r.results[:0], r.places[:0]
		requestPool.Put(r)
	}
}

func (r *request) add(place int, c *limiter.Check) {
	r.checks, r.results, r.places = append(r.checks, *c), append(r.results, limiter.Result{}), append(r.places, place)
}

func (r *request) urgency() urgency {
	for i := range r.checks {
		if r.checks[i].Kind == limiter.Spend {
			return urgency{wait: r.wait}
		}
	}
	return urgency{wait: r.wait, background: true}
}

// finish wakes the caller, to whom the request then belongs. It reports false if
// the caller left after the request was sent.
func (r *request) finish(err error) bool {
	if r.stage.CompareAndSwap(sent, finished) || r.stage.CompareAndSwap(queued, finished) {
		r.done <- err
		return true
	}
	return r.stage.Load() == withdrawn
}

// expire wakes the caller of a request that has not been finished in time.
func (r *request) expire() {
	if r.stage.CompareAndSwap(queued, withdrawn) {
		r.done <- errNotSentInTime
	} else if r.stage.CompareAndSwap(sent, deserted) {
		r.done <- errNoAnswerInTime
	}
}
