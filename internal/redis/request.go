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
	group    group
	items    []item
	patience time.Duration

	stage atomic.Int32
	done  chan struct{} // receives once, when at or err is set

	at  limiter.Instant
	err error
}

// The stages of a request. Whoever moves it out of queued decides its fate.
const (
	queued int32 = iota
	sent
	abandoned
)

// An item is one check of a request, and its answer.
type item struct {
	index      int // in the call
	key        limiter.Key
	bounds     limiter.Bounds
	terms      limiter.Terms
	origin     limiter.Instant
	role       limiter.Role
	descriptor uint16

	state   string
	verdict verdict
}

type verdict uint8

const (
	admitted  verdict = iota
	unfit             // over its limit
	withdrawn         // within its limit, but its descriptor or call was not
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
	r.group, r.patience, r.items, r.err = g, patience, r.items[:0], nil
	r.stage.Store(queued)
	return r
}

func (r *request) add(index int, c *limiter.Check) {
	r.items = append(r.items, item{
		index: index, key: c.Key, bounds: c.Limit.Bounds(), terms: c.Terms(),
		origin: c.Origin.At, role: c.Role, descriptor: c.Descriptor,
	})
}

// finish wakes the caller, to whom the request then belongs.
func (r *request) finish(err error) {
	r.err = err
	r.done <- struct{}{}
}

// report sets the outcomes of an answered request's checks.
func (r *request) report(call []limiter.Check) error {
	for i := range r.items {
		it := &r.items[i]
		c := &call[it.index]
		usage, err := decodeState(it.bounds.Algorithm, it.state)
		if err != nil {
			return err
		}
		c.Outcome = limiter.Outcome{Fits: it.verdict != unfit, Admitted: it.verdict == admitted, At: r.at, Usage: usage}
		c.Report()
	}
	return nil
}

// fail sets the outcomes of an unanswered request's checks.
func (r *request) fail(call []limiter.Check, fate limiter.Fate) {
	for i := range r.items {
		call[r.items[i].index].Outcome = limiter.Outcome{Fate: fate}
	}
}
