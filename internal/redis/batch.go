package redis

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// A batch is the requests that share one call of the script, and its
// arguments in the formats of lua/decide.lua and lua/calls.lua.
type batch struct {
	requests []*request
	keyOf    []uint16 // for each check, its place in counters
	counters []counter

	counterOf   map[limiter.Key]uint16
	limitOf     map[limiter.Bounds]uint16
	keyNames    []byte // all of one length
	limits      []byte
	totals      []byte
	corrections []byte
	checks      []byte

	usages []*limiter.Usage // of the request being replayed
}

// A counter is what a batch asks of one key.
type counter struct {
	algorithm limiter.Algorithm
	limit     uint16
	asked     float64 // by all its checks together
	room      float64 // the most usage at which they all fit, one after another
	mostRoom  float64 // of any one of them
	usage     limiter.Usage
}

func newBatch() *batch {
	return &batch{counterOf: map[limiter.Key]uint16{}, limitOf: map[limiter.Bounds]uint16{}}
}

func (b *batch) reset() {
	clear(b.requests)
	clear(b.counterOf)
	clear(b.limitOf)
	b.requests, b.keyOf, b.counters = b.requests[:0], b.keyOf[:0], b.counters[:0]
	b.keyNames, b.limits, b.totals, b.corrections, b.checks = b.keyNames[:0], b.limits[:0], b.totals[:0], b.corrections[:0], b.checks[:0]
}

// lastCheck is added to the role of a call's last check.
const lastCheck = 128

func (b *batch) add(r *request, keys keyspace) {
	b.requests = append(b.requests, r)
	for i := range r.checks {
		c := &r.checks[i]
		k, t, role := b.counterFor(c, keys), c.Terms(), byte(c.Role)
		if i == len(r.checks)-1 {
			role += lastCheck
		}
		b.keyOf = append(b.keyOf, k)
		b.checks = le.AppendUint16(append(le.AppendUint16(b.checks, k+1), byte(t.Action), role), c.Descriptor)
		b.checks = appendFloats(b.checks, t.Amount, t.Room)

		if t.Action >= limiter.ActRefund {
			b.corrections = append(le.AppendUint16(b.corrections, k+1), byte(t.Action))
			b.corrections = appendFloats(b.corrections, t.Amount, c.Origin.Level, float64(c.Origin.At))
			continue
		}
		total := &b.counters[k]
		total.room, total.mostRoom = min(total.room, t.Room-total.asked), max(total.mostRoom, t.Room)
		total.asked += t.Amount
	}
}

// counterFor returns the place of a check's counter. Should limits with
// different numbers meet on one key, it refills by the first.
func (b *batch) counterFor(c *limiter.Check, keys keyspace) uint16 {
	k, ok := b.counterOf[c.Key]
	if !ok {
		k = uint16(len(b.counters))
		b.counterOf[c.Key] = k
		b.counters = append(b.counters, counter{algorithm: c.Limit.Algorithm, limit: b.limitFor(c.Limit.Bounds()), room: math.Inf(1)})
		b.keyNames = keys.appendCounter(b.keyNames, c.Key)
	}
	return k
}

func (b *batch) limitFor(l limiter.Bounds) uint16 {
	n, ok := b.limitOf[l]
	if !ok {
		n = uint16(len(b.limitOf))
		b.limitOf[l] = n
		var mondays byte
		if l.Mondays {
			mondays = 1
		}
		p := le.AppendUint32(append(b.limits, byte(l.Algorithm), mondays), l.Seconds)
		b.limits = appendFloats(le.AppendUint32(p, l.Months), l.Rate, l.Capacity, float64(l.Horizon))
	}
	return n
}

// args returns the number of keys and the arguments for [script.call].
func (b *batch) args() (int, []any) {
	keys, names := len(b.counters), string(b.keyNames)
	args := make([]any, scriptArgs, scriptArgs+keys+4)
	for k, length := 0, len(names)/keys; k < keys; k++ {
		c := &b.counters[k]
		args = append(args, names[k*length:][:length])
		b.totals = appendFloats(le.AppendUint16(b.totals, c.limit+1), c.asked, c.room, c.mostRoom)
	}
	return keys, append(args, b.limits, b.totals, b.corrections, b.checks)
}

var errBadReply = errors.New("the script's reply has an unexpected form")

// distribute sets the outcomes of the requests' checks from the script's reply.
func (b *batch) distribute(reply []any) error {
	if len(reply) != 3 {
		return errBadReply
	}
	now, _ := reply[0].(int64)
	found, _ := reply[1].([]any)
	unfit, _ := reply[2].([]any)
	if now == 0 || len(found) != len(b.counters) {
		return errBadReply
	}
	for k, value := range found {
		if state, ok := value.(string); ok {
			c := &b.counters[k]
			var err error
			if c.usage, err = decodeState(c.algorithm, state); err != nil {
				return err
			}
		}
	}

	n := 0
	for _, r := range b.requests {
		b.usages = b.usages[:0]
		for i := range r.checks {
			b.usages = append(b.usages, &b.counters[b.keyOf[n]].usage)
			n++
			fits := len(unfit) == 0 || unfit[0] != any(int64(n))
			if r.checks[i].Outcome = (limiter.Outcome{Fits: fits}); !fits {
				unfit = unfit[1:]
			}
		}
		limiter.Replay(limiter.Instant(now), r.checks, b.usages)
	}
	return nil
}

var le = binary.LittleEndian

func appendFloats(b []byte, numbers ...float64) []byte {
	for _, n := range numbers {
		b = le.AppendUint64(b, math.Float64bits(n))
	}
	return b
}
