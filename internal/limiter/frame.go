package limiter

import "time"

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

// Covers reports whether the window of a hit made at the given time has yet to pass.
func (l *Limit) Covers(hit, now Instant) bool {
	b := l.Bounds()
	if b.slides() {
		return now < hit+b.window()
	}
	_, end := b.frame(hit)
	return now < end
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
