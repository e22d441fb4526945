package standby

import (
	"math"
	"unsafe"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// unsentUsage is what was decided here and never reached the remote, by the
// spread of its key. Each counter also has an entry in the table of reports,
// which bounds this.
type unsentUsage [math.MaxUint8 + 1]map[limiter.Key]*unsent

// unsent is one counter's unsent usage. It is kept under the limit's own
// algorithm, so that hits leave it when their window passes.
type unsent struct {
	limit    limiter.Limit
	sharers  int // each hit is kept as this many, which makes a bucket drain at this replica's share
	last     limiter.Instant
	spent    limiter.Usage
	refunded limiter.Usage // refunds of hits that the remote holds
}

func (all *unsentUsage) find(k limiter.Key) *unsent { return all[k.Spread()][k] }

func (all *unsentUsage) forget(k limiter.Key) {
	group := &all[k.Spread()]
	if delete(*group, k); len(*group) == 0 {
		*group = nil
	}
}

// record adds what a decided check was charged.
func (all *unsentUsage) record(now limiter.Instant, c *limiter.Check, sharers int) {
	action := c.Terms().Action
	if c.Cost == 0 || action == limiter.ActTry && !c.Admitted {
		return
	}
	u := all.find(c.Key)
	if u == nil {
		group := &all[c.Key.Spread()]
		if *group == nil {
			*group = map[limiter.Key]*unsent{}
		}
		u = &unsent{sharers: sharers}
		(*group)[c.Key] = u
	}
	u.limit, u.last = c.Limit, now
	add := func(to *limiter.Usage, kind limiter.Kind, cost float64) {
		correction := c.Correction(kind, cost, limiter.Origin{At: now})
		if kind != limiter.Owe { // what is owed has a cap, which must not shrink
			correction.Sharers = u.sharers
		}
		apply(now, correction, to)
	}
	switch {
	case action == limiter.ActRefund:
		admitted, owed := u.hits(&u.spent, now)
		add(&u.spent, limiter.Refund, c.Cost)
		if surplus := c.Cost - admitted - owed; surplus > 0 {
			add(&u.refunded, limiter.Amend, surplus)
		}
	case c.Admitted || action == limiter.ActCount:
		add(&u.spent, limiter.Amend, c.Cost)
	default:
		add(&u.spent, limiter.Owe, c.Cost)
	}
}

// take removes a counter's unsent usage, and appends the corrections that
// write what is left of it to the remote.
func (all *unsentUsage) take(k limiter.Key, now limiter.Instant, corrections []limiter.Check) []limiter.Check {
	u := all.find(k)
	all.forget(k)
	c := limiter.Check{Key: k, Limit: u.limit}
	origin := limiter.Origin{At: u.last}
	if u.limit.IsBucket() {
		origin.At = now // its refill so far is already taken off
	}
	add := func(kind limiter.Kind, cost float64) {
		if cost > 0 {
			corrections = append(corrections, c.Correction(kind, cost, origin))
		}
	}
	refunded, _ := u.hits(&u.refunded, now)
	admitted, owed := u.hits(&u.spent, now)
	add(limiter.Refund, refunded)
	add(limiter.Amend, admitted)
	add(limiter.Owe, owed)
	return corrections
}

func (u *unsent) hits(of *limiter.Usage, now limiter.Instant) (admitted, owed float64) {
	admitted, owed = of.Hits(&u.limit, now)
	return math.Round(admitted / float64(u.sharers)), math.Round(owed)
}

func (u *unsent) emptyAt() limiter.Instant {
	return max(u.spent.EmptyAt(&u.limit), u.refunded.EmptyAt(&u.limit))
}

func (u *unsent) bytes() int {
	const mapEntry = 64
	return int(unsafe.Sizeof(*u)) + mapEntry + u.spent.HeapBytes() + u.refunded.HeapBytes()
}
