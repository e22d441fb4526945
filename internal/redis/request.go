package redis

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// A request is the part of a call that one script decides atomically. It holds
// copies, since its caller may stop waiting while the script runs.
type request struct {
	group    group
	checks   []limiter.Check
	places   []int // of each check in the call
	patience time.Duration

	stage atomic.Int32
	done  chan struct{} // receives once, when the outcomes or err are set
	err   error
}

// The stages of a request. Whoever moves it out of queued decides its fate.
const (
	queued int32 = iota
	sent
	abandoned
)

// A grain says which keys may meet in one script.
type grain uint8

const (
	anyKeys      grain = iota // one server without slots
	onePartition              // slots are enforced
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

var requestPool = sync.Pool{New: func() any { return &request{done: make(chan struct{}, 1)} }}

func newRequest(g group, patience time.Duration) *request {
	r := requestPool.Get().(*request)
	r.group, r.patience, r.checks, r.places, r.err = g, patience, r.checks[:0], r.places[:0], nil
	r.stage.Store(queued)
	return r
}

func (r *request) add(place int, c *limiter.Check) {
	r.checks, r.places = append(r.checks, *c), append(r.places, place)
}

// spends reports whether the request asks for a verdict, and does not only correct.
func (r *request) spends() bool {
	return slices.ContainsFunc(r.checks, func(c limiter.Check) bool { return c.Kind == limiter.Spend })
}

// finish wakes the caller, to whom the request then belongs.
func (r *request) finish(err error) {
	r.err = err
	r.done <- struct{}{}
}

// report copies an answered request's outcomes to its call.
func (r *request) report(call []limiter.Check) {
	for i, place := range r.places {
		call[place].Outcome = r.checks[i].Outcome
	}
}

// fail sets the outcomes of an unanswered request's checks.
func (r *request) fail(call []limiter.Check, fate limiter.Fate) {
	for _, place := range r.places {
		call[place].Outcome = limiter.Outcome{Fate: fate}
	}
}
