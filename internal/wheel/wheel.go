// Package wheel is a hierarchical timing wheel: timers that are added and
// cancelled in constant time, however many there are.
//
// Time is counted in ticks, and a tick count is read as a number in base 64.
// Each digit has a level of 64 slots. A timer waits on the level of the highest
// digit in which its deadline differs from the wheel's cursor, and cascades to
// a finer level when the cursor reaches its slot. The levels cover every digit,
// so no slot is ever shared between laps.
package wheel

import (
	"math"
	"math/bits"
	"time"
)

const (
	digitBits     = 6
	slotsPerLevel = 1 << digitBits
	levels        = (64 + digitBits - 1) / digitBits

	// none ends a list. Entry 0 of the slab is never used.
	none = 0
)

// Timer identifies a timer of the Wheel that returned it. The zero Timer
// identifies none.
type Timer struct {
	index      uint32
	generation uint32
}

type entry[T any] struct {
	value      T
	deadline   uint64 // in ticks since the origin
	prev, next uint32
	generation uint32 // changes on release, which makes earlier Timers stale
	slot       uint16
}

// Wheel holds values until their deadlines. It is passive: it reads no clock
// and starts no goroutine. It is not safe for concurrent use.
//
// Timers live in one slab, linked by index, so if T holds no pointers the
// garbage collector never scans them. The slab is reused and does not shrink.
type Wheel[T any] struct {
	tick     time.Duration
	origin   time.Time
	cursor   uint64 // start of the last slot that Pop reached; no timer waits before it
	slab     []entry[T]
	free     uint32
	len      int
	occupied [levels]uint64 // one bit for each slot that holds a timer
	heads    [levels * slotsPerLevel]uint32
}

// New returns an empty wheel that rounds deadlines up to a whole number of
// ticks after now. It tells times apart up to 292 years from now, the range of
// a time.Duration. New panics if tick is not positive.
func New[T any](tick time.Duration, now time.Time) *Wheel[T] {
	if tick <= 0 {
		panic("wheel: tick must be positive, got " + tick.String())
	}
	return &Wheel[T]{tick: tick, origin: now, slab: make([]entry[T], 1)}
}

// Len returns the number of timers that are neither popped nor cancelled.
func (w *Wheel[T]) Len() int { return w.len }

// Add schedules v for the time at, which may be in the past.
func (w *Wheel[T]) Add(at time.Time, v T) Timer {
	i := w.free
	if i == none {
		i = uint32(len(w.slab))
		w.slab = append(w.slab, entry[T]{})
	}
	e := &w.slab[i]
	w.free = e.next
	e.value, e.deadline = v, w.cursor
	if d := at.Sub(w.origin); d > 0 {
		e.deadline = max(w.cursor, uint64((d-1)/w.tick)+1)
	}
	w.link(i)
	w.len++
	return Timer{index: i, generation: e.generation}
}

// Cancel removes t and reports whether it was still waiting. The zero Timer,
// and one that was already popped or cancelled, are safe to cancel.
func (w *Wheel[T]) Cancel(t Timer) bool {
	if t.index == none || w.slab[t.index].generation != t.generation {
		return false
	}
	w.release(t.index)
	return true
}

// Pop removes one timer that is due at now and returns its value, or reports
// that none is due. Timers of an earlier tick come first. The cost is amortised:
// a timer moves at most once per level, and empty time costs nothing.
//
// A timer is never returned before its deadline, even if now goes back. One
// added for a time that Pop has already passed waits, at worst, until now is
// there again.
func (w *Wheel[T]) Pop(now time.Time) (T, bool) {
	elapsed := now.Sub(w.origin)
	for w.len > 0 && elapsed >= 0 {
		slot, start := w.firstSlot()
		if start > uint64(elapsed/w.tick) {
			break
		}
		w.cursor = start
		if slot < slotsPerLevel {
			return w.release(w.heads[slot]), true
		}
		w.cascade(slot)
	}
	var zero T
	return zero, false
}

// Next returns the time at which Pop is next worth calling, or false if the
// wheel is empty. No timer is due before then. Pop may find that it only had
// to cascade, after which Next is later.
func (w *Wheel[T]) Next() (time.Time, bool) {
	if w.len == 0 {
		return time.Time{}, false
	}
	_, start := w.firstSlot()
	ticks := min(start, uint64(math.MaxInt64/w.tick))
	return w.origin.Add(time.Duration(ticks) * w.tick), true
}

// firstSlot returns the earliest occupied slot and the tick at which it starts.
// The wheel must not be empty.
func (w *Wheel[T]) firstSlot() (slot int, start uint64) {
	level := 0
	for w.occupied[level] == 0 {
		level++
	}
	digit := bits.TrailingZeros64(w.occupied[level])
	shift := level * digitBits
	higherDigits := w.cursor >> shift &^ (slotsPerLevel - 1)
	return level*slotsPerLevel + digit, (higherDigits | uint64(digit)) << shift
}

// cascade spreads the timers of the slot at the cursor over the finer levels.
func (w *Wheel[T]) cascade(slot int) {
	i := w.heads[slot]
	w.setHead(slot, none)
	for i != none {
		next := w.slab[i].next
		w.link(i)
		i = next
	}
}

// link puts entry i in the slot where its deadline belongs.
func (w *Wheel[T]) link(i uint32) {
	e := &w.slab[i]
	level := (bits.Len64((e.deadline^w.cursor)|1) - 1) / digitBits
	slot := level*slotsPerLevel + int(e.deadline>>(level*digitBits)%slotsPerLevel)
	e.slot, e.prev, e.next = uint16(slot), none, w.heads[slot]
	if e.next != none {
		w.slab[e.next].prev = i
	}
	w.setHead(slot, i)
}

// release moves entry i from its slot to the free list and returns its value.
func (w *Wheel[T]) release(i uint32) T {
	e := w.slab[i]
	if e.prev == none {
		w.setHead(int(e.slot), e.next)
	} else {
		w.slab[e.prev].next = e.next
	}
	if e.next != none {
		w.slab[e.next].prev = e.prev
	}
	w.slab[i] = entry[T]{next: w.free, generation: e.generation + 1}
	w.free = i
	w.len--
	return e.value
}

func (w *Wheel[T]) setHead(slot int, i uint32) {
	w.heads[slot] = i
	level, bit := slot/slotsPerLevel, uint64(1)<<(slot%slotsPerLevel)
	if i == none {
		w.occupied[level] &^= bit
	} else {
		w.occupied[level] |= bit
	}
}
