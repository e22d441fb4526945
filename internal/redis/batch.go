package redis

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// A batch is the requests that share one call of the script, and its arguments
// in the formats of lua/decide.lua, lua/calls.lua and lua/corrections.lua.
type batch struct {
	group    group
	ticket   ticket
	requests []*request
	keyOf    []uint16 // for each check, its place in counters
	counters []counter
	limits   []*limiter.Limit

	counterOf map[limiter.Key]uint16
	demandOf  map[demand]uint16
	keyNames  []byte // all of one length

	head, demands, checks, corrections, companions []byte

	usages []*limiter.Usage // of the request being replayed
}

// A counter is one key of a batch.
type counter struct {
	demand
	first *limiter.Check // should limits with different numbers meet on the key, it counts by this one's
	usage limiter.Usage
}

// A demand is what a batch asks of one counter.
type demand struct {
	limit   uint16
	singles uint16  // its single hits under charge: auto
	asked   float64 // by all its checks together
	room    float64 // the most usage at which they all fit, one after another; or carefully
}

// carefully, as a counter's room, makes the script go through its checks one by one.
const carefully = -1

func newBatch() *batch {
	return &batch{counterOf: map[limiter.Key]uint16{}, demandOf: map[demand]uint16{}}
}

func (b *batch) reset(g group) {
	clear(b.requests)
	clear(b.counterOf)
	b.group, b.ticket = g, ticket{}
	b.requests, b.keyOf, b.counters, b.limits = b.requests[:0], b.keyOf[:0], b.counters[:0], b.limits[:0]
	b.keyNames, b.checks, b.corrections = b.keyNames[:0], b.checks[:0], b.corrections[:0]
}

// hasVerdict reports whether the script takes a check as part of a call, and not as
// a correction. A record of the present goes as a hit that always fits, which is quicker.
func hasVerdict(c *limiter.Check) bool {
	return !c.Kind.Corrects() || c.Kind == limiter.Record && c.Origin == limiter.Origin{} && c.Slot == 0 && c.Cost > 0
}

func (b *batch) add(r *request, keys keyspace) {
	const lastOfCall = 128 // is added to a role
	b.requests = append(b.requests, r)
	lastRole := -1
	for i := range r.checks {
		c := &r.checks[i]
		k, t := b.counterFor(c, keys), c.Terms()
		b.keyOf = append(b.keyOf, k)
		sum := &b.counters[k]
		role, ban := c.Role, float64(c.Limit.Ban.Microseconds())
		switch {
		case !hasVerdict(c):
			b.addCorrection(k, c, t.Amount)
			sum.room = carefully
			continue
		case c.Kind == limiter.Record:
			sum.room = min(sum.room, c.Limit.Ceiling()-sum.asked-t.Amount)
			t, role, ban = limiter.Terms{Amount: t.Amount, Room: math.Inf(1), Charge: limiter.ChargeAlways}, limiter.Advisory, 0
		case c.Kind == limiter.Peek:
			ban = -ban
		}
		lastRole = len(b.checks) + 3
		b.checks = append(le.AppendUint16(b.checks, k+1), byte(t.Charge), byte(role))
		b.checks = append(le.AppendUint16(b.checks, c.Descriptor), byte(t.Weight))
		b.checks = append56(appendFloats(b.checks, t.Amount, t.Room, t.Slope, ban), int64(c.Slot))

		sum.room, sum.asked = min(sum.room, t.Room-sum.asked), sum.asked+t.Amount
		switch {
		case t.Slope != 0 || c.Slot != 0 || t.Charge.WeighsEvidence() && t.Weight != limiter.Single:
			sum.room = carefully
		case t.Charge == limiter.ChargeAuto:
			sum.singles++
		}
	}
	if lastRole >= 0 {
		b.checks[lastRole] += lastOfCall
	}
}

func (b *batch) addCorrection(k uint16, c *limiter.Check, amount float64) {
	origin, restoring := c.Origin, limiter.Restoring{}
	switch c.Kind {
	case limiter.Reset:
		amount = float64(c.Limit.Ban.Microseconds())
	case limiter.Announce:
		amount = c.Cost
	case limiter.Restore:
		restoring = *c.Restoring
	default:
	}
	if c.Limit.Algorithm == limiter.Meter && origin.At != 0 && origin.Until == 0 {
		origin.From, origin.Until = c.Limit.Period(origin.At)
	}
	p := appendFloats(append(le.AppendUint16(b.corrections, k+1), byte(c.Kind)), amount)
	p = appendFloats(append56(p, origin.At, origin.From, origin.Until), origin.Level)
	b.corrections = appendFloats(append56(p, limiter.Instant(c.Slot), restoring.If, restoring.Then), restoring.Hits)
}

// counterFor returns the place of a check's counter.
func (b *batch) counterFor(c *limiter.Check, keys keyspace) uint16 {
	k, ok := b.counterOf[c.Key]
	if !ok {
		limit := slices.IndexFunc(b.limits, func(l *limiter.Limit) bool { return *l == c.Limit })
		if limit < 0 {
			limit, b.limits = len(b.limits), append(b.limits, &c.Limit)
		}
		k = uint16(len(b.counters))
		b.counterOf[c.Key] = k
		b.counters = append(b.counters, counter{first: c, limit: uint16(limit), room: math.Inf(1)})
		b.keyNames = keys.appendCounter(b.keyNames, c.Key)
	}
	return k
}

// args returns the number of keys and the arguments for [script.call]. now is
// about Redis's time; sinceFormat1 is as [replicaCount.sinceFormat1] gives it.
func (b *batch) args(keys keyspace, now limiter.Instant, sinceFormat1 time.Duration) (int, []any) {
	args := make([]any, scriptArgs, scriptArgs+3+len(b.counters)+5)
	args = b.appendHead(args, now, sinceFormat1)
	names := string(b.keyNames)
	for length := len(names) / max(len(b.counters), 1); names != ""; names = names[length:] {
		args = append(args, names[:length])
	}

	args = b.appendCompanions(args, keys)
	b.packDemands()

	keyCount := len(args) - scriptArgs
	args = append(args, b.head, b.demands, b.checks)
	switch {
	case len(b.companions) > 0:
		args = append(args, b.corrections, b.companions)
	case len(b.corrections) > 0:
		args = append(args, b.corrections)
	}
	return keyCount, args
}

// zeros returns n zero bytes, in buf if they fit.
func zeros(buf []byte, n int) []byte { return append(buf[:0], make([]byte, n)...) }

// packDemands sets b.demands: the number of each counter's demand, and then the distinct demands.
func (b *batch) packDemands() {
	clear(b.demandOf)
	p := zeros(b.demands, 2*len(b.counters))
	for k := range b.counters {
		d := b.counters[k].demand
		number, known := b.demandOf[d]
		if !known {
			number = uint16(len(b.demandOf) + 1)
			b.demandOf[d] = number
			p = appendFloats(le.AppendUint16(le.AppendUint16(p, d.limit+1), d.singles), d.asked, d.room)
		}
		le.PutUint16(p[2*k:], number)
	}
	b.demands = p
}

// appendCompanions appends the sorted sets that logs and meters keep beside their counters.
// If there are any, b.companions gets each counter's place among the keys and the offset
// of its row, and then the rows.
func (b *batch) appendCompanions(args []any, keys keyspace) []any {
	const size = 6
	type list struct {
		partition partition
		index     string
	}
	before, lists := len(args), map[list]int{}
	p := zeros(b.companions, size*len(b.counters))
	for k := range b.counters {
		switch check := b.counters[k].first; {
		case check.Limit.Algorithm == limiter.SlidingLog:
			args = append(args, keys.appendFormat1(nil, check.Key))
			le.PutUint16(p[size*k:], uint16(len(args)-scriptArgs))
		case check.Row != nil:
			l := list{partitionOf(check.Key), check.Row.Index}
			if lists[l] == 0 {
				args = append(args, keys.index(l.partition, l.index))
				lists[l] = len(args) - scriptArgs
			}
			le.PutUint16(p[size*k:], uint16(lists[l]))
			le.PutUint32(p[size*k+2:], uint32(len(p)+1))
			p = append(le.AppendUint16(p, uint16(len(check.Row.Name))), check.Row.Name...)
		}
	}
	if b.companions = p; len(args) == before {
		b.companions = p[:0]
	}
	return args
}

// appendHead appends the keys that come before the counters, and packs b.head.
func (b *batch) appendHead(args []any, now limiter.Instant, sinceFormat1 time.Duration) []any {
	t := &b.ticket
	place := func(key any) byte {
		args = append(args, key)
		return byte(len(args) - scriptArgs)
	}
	var own, last byte
	if t.receipt != nil {
		if b.group.grain != anyKeys {
			place(t.journal.anchor)
		}
		own = place(t.receipt.key)
	}
	if t.last.receipt == t.receipt {
		last = own
	} else if t.last.receipt != nil {
		last = place(t.last.receipt.key)
	}
	doubt := t.doubt && slices.ContainsFunc(b.limits, (*limiter.Limit).Durable)

	p := b.head[:0]
	p = le.AppendUint16(append(p, byte(len(args)-scriptArgs), own, last), uint16(len(b.counters)))
	p = append56(p, limiter.Instant(t.serial), limiter.Instant(t.last.serial), t.trusted, t.beforeLoss, now)
	p = append(p, bit(t.cancel), bit(t.renew), bit(t.inspect), bit(doubt), bit(sinceFormat1 < 0))
	p = append56(p, max(sinceFormat1.Microseconds(), 0))
	for _, limit := range b.limits {
		l := limit.Bounds(now)
		p = append56(append(p, byte(l.Algorithm), bit(l.Durable), bit(l.Months)), l.Width)
		p = appendFloats(append56(appendFloats(p, l.Rate, l.HitSize), l.Horizon), l.Ceiling)
		for _, edge := range l.Edges {
			p = le.AppendUint32(p, uint32(min(max(edge/1e6, 0), math.MaxUint32)))
		}
	}
	b.head = p
	return args
}

// distribute sets the results of the requests' checks from the script's reply.
func (b *batch) distribute(reply *reply) {
	for k, value := range reply.counters {
		if stored, ok := value.(string); ok {
			c := &b.counters[k]
			c.usage, _ = limiter.Decode(&c.first.Limit, stored) // the script has replaced what it could not read
		}
	}
	n, verdicts := 0, reply.verdicts
	for _, r := range b.requests {
		b.usages = b.usages[:0]
		for i := range r.checks {
			b.usages = append(b.usages, &b.counters[b.keyOf[n]].usage)
			n++
			if c := &r.checks[i]; hasVerdict(c) {
				if r.results[i].Verdict = verdicts.next(); c.Kind == limiter.Record {
					b.usages[i].Correct(reply.ran, c)
				}
			}
		}
		limiter.Replay(reply.ran, r.checks, b.usages, r.results)
	}
	// Each result gets its counter as the whole batch left it, which is what Redis now holds.
	n = 0
	for _, r := range b.requests[:max(len(b.requests)-1, 0)] {
		for i := range r.results {
			r.results[i].Usage = b.counters[b.keyOf[n]].usage
			n++
		}
	}
}

var le = binary.LittleEndian

func appendFloats(b []byte, numbers ...float64) []byte {
	for _, n := range numbers {
		b = le.AppendUint64(b, math.Float64bits(n))
	}
	return b
}

// append56 appends numbers of seven bytes, which hold any time in microseconds.
func append56[N ~int64](b []byte, numbers ...N) []byte {
	for _, n := range numbers {
		b = le.AppendUint64(b, uint64(n))
		b = b[:len(b)-1]
	}
	return b
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}
