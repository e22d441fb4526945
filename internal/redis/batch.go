package redis

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// A batch is the requests that share one call of the script, and its
// arguments in the formats of lua/decide.lua.
type batch struct {
	requests []*request
	size     int // checks

	keyNumbers   map[limiter.Key]uint16 // from 1, as in Lua
	limitNumbers map[limiter.Bounds]uint16
	keyNames     []byte // all of one length
	limits       []byte
	checks       []byte
}

func newBatch() *batch {
	return &batch{keyNumbers: map[limiter.Key]uint16{}, limitNumbers: map[limiter.Bounds]uint16{}}
}

func (b *batch) reset() {
	clear(b.requests)
	clear(b.keyNumbers)
	clear(b.limitNumbers)
	b.requests, b.size, b.keyNames, b.limits, b.checks = b.requests[:0], 0, b.keyNames[:0], b.limits[:0], b.checks[:0]
}

// lastCheck is added to the role of a call's last check.
const lastCheck = 128

func (b *batch) add(r *request, keys keyspace) {
	b.requests = append(b.requests, r)
	b.size += len(r.items)
	for i := range r.items {
		it := &r.items[i]
		role := byte(it.role)
		if i == len(r.items)-1 {
			role += lastCheck
		}
		c := le.AppendUint16(b.checks, b.keyNumber(it.key, keys))
		c = le.AppendUint16(c, b.limitNumber(it.bounds))
		c = le.AppendUint16(append(c, byte(it.terms.Action), role), it.descriptor)
		b.checks = appendFloats(c, it.terms.Amount, it.terms.Room, float64(it.origin))
	}
}

func (b *batch) keyNumber(k limiter.Key, keys keyspace) uint16 {
	n, ok := b.keyNumbers[k]
	if !ok {
		n = uint16(len(b.keyNumbers) + 1)
		b.keyNumbers[k] = n
		b.keyNames = keys.appendCounter(b.keyNames, k)
	}
	return n
}

func (b *batch) limitNumber(l limiter.Bounds) uint16 {
	n, ok := b.limitNumbers[l]
	if !ok {
		n = uint16(len(b.limitNumbers) + 1)
		b.limitNumbers[l] = n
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
	keys, names := len(b.keyNumbers), string(b.keyNames)
	args := make([]any, scriptArgs, scriptArgs+keys+2)
	for length := len(names) / keys; names != ""; names = names[length:] {
		args = append(args, names[:length])
	}
	return keys, append(args, b.limits, b.checks)
}

var errBadReply = errors.New("the script's reply has an unexpected form")

// distribute hands the script's reply to the requests' items.
func (b *batch) distribute(reply []any) error {
	if len(reply) != 3 {
		return errBadReply
	}
	now, _ := reply[0].(int64)
	states, _ := reply[1].([]any)
	marks, _ := reply[2].([]any)
	if now == 0 || len(states) != b.size {
		return errBadReply
	}
	var verdicts []verdict
	if len(marks) > 0 {
		verdicts = make([]verdict, b.size)
	}
	for _, m := range marks {
		switch n, _ := m.(int64); {
		case n > 0 && n <= int64(b.size):
			verdicts[n-1] = unfit
		case n < 0 && -n <= int64(b.size):
			verdicts[-n-1] = withdrawn
		default:
			return errBadReply
		}
	}
	n := 0
	for _, r := range b.requests {
		r.at = limiter.Instant(now)
		for i := range r.items {
			r.items[i].state, _ = states[n].(string)
			if verdicts != nil {
				r.items[i].verdict = verdicts[n]
			}
			n++
		}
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
