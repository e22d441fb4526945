package limiter

import "math"

// WindowUsage is the usage of a sliding or fixed window.
type WindowUsage struct{ Admitted, Owed Tally }

// A Tally counts hits in the current window and, when sliding, the one before.
type Tally struct {
	Start             Instant // of the current window
	Current, Previous Span
}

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

// history appends the hits as one at the start of the span and the rest at its end.
func (s Span) history(b Bounds, start Instant, batches []Batch) []Batch {
	if s.Hits > 0 {
		batches = append(batches, Batch{start + Instant(s.First)*b.tickLength(), 1})
	}
	if s.Hits > 1 {
		batches = append(batches, Batch{start + Instant(s.Last)*b.tickLength(), float64(s.Hits - 1)})
	}
	return batches
}

func (t *Tally) advance(b Bounds, now Instant) bool {
	start, end := b.frame(now)
	switch {
	case t.Start == start:
	case t.Start > start && (t.Current.Hits > 0 || t.Previous.Hits > 0):
		// The clock stepped back. The hits stand, but for one window more at most.
		if t.Start > end {
			t.Start = end
			return true
		}
	case b.slides() && t.Start == start-b.window():
		*t = Tally{Start: start, Previous: t.Current}
	default:
		*t = Tally{Start: start}
	}
	return false
}

func (t Tally) total(b Bounds, at Instant) float64 {
	if t.Current.Hits == 0 && t.Previous.Hits == 0 {
		return 0
	}
	t.advance(b, at)
	return float64(t.Current.Hits) + t.Previous.weight(b.tick(t.Start, at))
}

func (t *Tally) emptyAt(b Bounds) Instant {
	switch {
	case t.Current.Hits > 0 && b.slides():
		return t.Start + b.window() + Instant(t.Current.Last)*b.tickLength()
	case t.Current.Hits > 0:
		_, end := b.frame(t.Start)
		return end
	case t.Previous.Hits > 0:
		return t.Start + Instant(t.Previous.Last)*b.tickLength()
	}
	return 0
}

// refund takes up to amount off the tally, newest hits first, and returns the rest.
func (t *Tally) refund(b Bounds, now Instant, amount float64) float64 {
	current := min(amount, float64(t.Current.Hits))
	t.Current.add(-current, 0, 0)
	amount -= current
	if weight := t.Previous.weight(b.tick(t.Start, now)); amount >= weight {
		t.Previous = Span{}
		return amount - weight
	}
	t.Previous.add(-amount, 0, 0)
	return 0
}

func (w *WindowUsage) advance(b Bounds, now Instant) bool {
	admitted, owed := w.Admitted.advance(b, now), w.Owed.advance(b, now)
	return admitted || owed
}

func (w *WindowUsage) amounts(b Bounds, at Instant) (admitted, owed float64) {
	return w.Admitted.total(b, at), w.Owed.total(b, at)
}

func (w *WindowUsage) emptyAt(b Bounds) Instant { return max(w.Admitted.emptyAt(b), w.Owed.emptyAt(b)) }

func (w *WindowUsage) admit(b Bounds, now Instant, amount float64) {
	w.Admitted.Current.add(amount, b.tick(w.Admitted.Start, now), math.MaxUint32)
}

func (w *WindowUsage) owe(b Bounds, now Instant, amount float64) {
	w.Owed.Current.add(amount, b.tick(w.Owed.Start, now), b.Capacity)
}

func (w *WindowUsage) refund(b Bounds, now Instant, amount float64) {
	w.Admitted.refund(b, now, w.Owed.refund(b, now, amount))
}

func (w *WindowUsage) amend(b Bounds, now Instant, amount float64, origin Origin) {
	t, at := &w.Admitted, min(origin.At, now)
	switch before := t.Start - b.window(); {
	case at >= t.Start || now < t.Start:
		w.admit(b, at, amount)
	case b.slides() && at >= before:
		t.Previous.add(amount, b.tick(before, at), math.MaxUint32)
	}
}
