package limiter

import (
	"math"
	"time"
)

// WindowUsage counts hits in the current window and, when sliding, the one before.
type WindowUsage struct {
	Start          Instant // of the current window
	Admitted, Owed Tally
}

// A Tally is the hits of two adjacent windows.
type Tally struct{ Current, Previous Span }

// A Span is the hits of one window, and the part of it that they occupy.
type Span struct {
	Hits        uint32
	First, Last uint32 // ticks into the window
}

// weight returns how many of a previous window's hits count at the given tick
// of the current one, taking them to be spread evenly from first to last.
func (s Span) weight(tick uint32) float64 {
	switch {
	case s.Hits == 0 || tick >= s.Last:
		return 0
	case tick <= s.First:
		return float64(s.Hits)
	}
	return max(1, math.Floor(float64(s.Hits)*float64(s.Last-tick)/float64(s.Last-s.First)))
}

// add changes the hits by amount, which may be negative, keeping them between
// zero and ceiling. Hits already above the ceiling stay.
func (s *Span) add(amount float64, tick uint32, ceiling float64) {
	if s.Hits == 0 {
		s.First = tick
	}
	if amount > 0 {
		s.Last = max(s.Last, tick)
	}
	hits := float64(s.Hits)
	if s.Hits = uint32(max(0, min(hits+amount, max(hits, ceiling)))); s.Hits == 0 {
		*s = Span{}
	}
}

func (t Tally) total(tick uint32) float64 { return float64(t.Current.Hits) + t.Previous.weight(tick) }

// refund takes up to amount off the tally, newest hits first, and returns the rest.
func (t *Tally) refund(amount float64, tick uint32) float64 {
	current := min(amount, float64(t.Current.Hits))
	t.Current.add(-current, 0, 0)
	amount -= current
	if weight := t.Previous.weight(tick); amount >= weight {
		t.Previous = Span{}
		return amount - weight
	}
	t.Previous.add(-amount, 0, 0)
	return 0
}

// frame returns the start and end of the window that holds the instant.
func (b *Bounds) frame(at Instant) (start, end Instant) {
	if b.Months > 0 {
		year, month, _ := at.Time().UTC().Date()
		first := (year-1970)*12 + int(month) - 1
		first -= first % int(b.Months)
		return monthStart(first), monthStart(first + int(b.Months))
	}
	var phase Instant
	if b.Mondays {
		phase = micros(4 * day)
	}
	start = at - (at-phase)%b.window()
	return start, start + b.window()
}

func monthStart(monthsSinceEpoch int) Instant {
	return InstantOf(time.Date(1970, time.Month(1+monthsSinceEpoch), 1, 0, 0, 0, 0, time.UTC))
}

func (b *Bounds) slides() bool { return b.Algorithm != FixedWindow }

// tickLength returns the shortest tick that lets 32 bits span the window: a
// microsecond for windows up to 71 minutes.
func (b *Bounds) tickLength() Instant { return b.window()>>32 + 1 }

// tick returns how far the instant is into the window that begins at start.
func (b *Bounds) tick(start, at Instant) uint32 {
	if !b.slides() {
		return 0
	}
	return uint32(max(at-start, 0) / b.tickLength())
}

func (w *WindowUsage) advance(b Bounds, now Instant) bool {
	start, end := b.frame(now)
	switch {
	case w.Start > end:
		// The clock stepped far back. The hits stand, but for one window more at most.
		w.Start = end
		return true
	case w.Start >= start:
	case b.slides() && w.Start == start-b.window():
		*w = WindowUsage{start, Tally{Previous: w.Admitted.Current}, Tally{Previous: w.Owed.Current}}
	default:
		*w = WindowUsage{Start: start}
	}
	return false
}

func (w *WindowUsage) amounts(b Bounds, at Instant) (admitted, owed float64) {
	then := *w
	then.advance(b, at)
	tick := b.tick(then.Start, at)
	return then.Admitted.total(tick), then.Owed.total(tick)
}

func (w *WindowUsage) emptyAt(b Bounds) Instant {
	hasCurrent := w.Admitted.Current.Hits > 0 || w.Owed.Current.Hits > 0
	switch {
	case hasCurrent && b.slides():
		return w.Start + b.window() + Instant(max(w.Admitted.Current.Last, w.Owed.Current.Last))*b.tickLength()
	case hasCurrent:
		_, end := b.frame(w.Start)
		return end
	case w.Admitted.Previous.Hits > 0 || w.Owed.Previous.Hits > 0:
		return w.Start + Instant(max(w.Admitted.Previous.Last, w.Owed.Previous.Last))*b.tickLength()
	}
	return 0
}

func (w *WindowUsage) admit(b Bounds, now Instant, amount float64) {
	w.Admitted.Current.add(amount, b.tick(w.Start, now), math.MaxUint32)
}

func (w *WindowUsage) owe(b Bounds, now Instant, amount float64) {
	w.Owed.Current.add(amount, b.tick(w.Start, now), b.Capacity)
}

func (w *WindowUsage) refund(b Bounds, now Instant, amount float64) {
	tick := b.tick(w.Start, now)
	w.Admitted.refund(w.Owed.refund(amount, tick), tick)
}

func (w *WindowUsage) amend(b Bounds, now Instant, amount float64, origin Origin) {
	at := min(origin.At, now)
	switch before := w.Start - b.window(); {
	case at >= w.Start || now < w.Start:
		w.admit(b, at, amount)
	case b.slides() && at >= before:
		w.Admitted.Previous.add(amount, b.tick(before, at), math.MaxUint32)
	}
}
