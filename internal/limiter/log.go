package limiter

import (
	"math"
	"slices"
	"sort"
)

// LogUsage is a log of admitted hits, oldest first, with one entry for each
// instant. Entries hold running totals, so any span's hits are one subtraction.
//
// No element of Older is ever changed, which makes a copy a snapshot.
type LogUsage struct {
	Base   float64 // the running total before the first entry
	Older  []LogEntry
	Newest LogEntry
}

// A LogEntry is the running total of hits up to and including an instant.
type LogEntry struct {
	At    Instant
	Total float64
}

// maxLogEntries bounds a log whose limit is larger still: its hits are dated
// to the next 65,536th of the window.
const maxLogEntries = 1 << 16

// dated returns the time at which a log enters a hit.
func (b *Bounds) dated(at Instant) Instant {
	if b.Rate <= maxLogEntries {
		return at
	}
	grain := b.window()/maxLogEntries + 1
	return (at + grain - 1) / grain * grain
}

// through returns how many older entries are not after the instant, and the
// running total at that instant.
func (g *LogUsage) through(at Instant) (int, float64) {
	n := sort.Search(len(g.Older), func(i int) bool { return g.Older[i].At > at })
	switch {
	case g.Newest.At <= at:
		return n, g.Newest.Total
	case n == 0:
		return 0, g.Base
	}
	return n, g.Older[n-1].Total
}

func (g *LogUsage) empty() bool { return g.Newest.Total <= g.Base }

// append records hits at the given instant, or with the newest entry if that is later.
func (g *LogUsage) append(b Bounds, at Instant, amount float64) {
	at = b.dated(at)
	if at > g.Newest.At && !g.empty() {
		g.Older = append(g.Older, g.Newest)
		// With a whole limit's worth of entries after them, the two oldest decide
		// nothing and can be one. This bounds a log that counts refused hits.
		if float64(len(g.Older)) > b.Rate {
			g.Older = g.Older[1:]
		}
	}
	g.Newest = LogEntry{max(at, g.Newest.At), g.Newest.Total + amount}
}

// truncate drops the newest hits, down to the given running total.
func (g *LogUsage) truncate(total float64) {
	if total <= g.Base {
		*g = LogUsage{}
		return
	}
	if n := sort.Search(len(g.Older), func(i int) bool { return g.Older[i].Total >= total }); n < len(g.Older) {
		g.Newest, g.Older = g.Older[n], slices.Clip(g.Older[:n])
	}
	g.Newest.Total = total
}

// Interpolate spreads the newest entry's hits evenly back to the entry before
// it: the best guess for a log that a store has abridged.
func (g *LogUsage) Interpolate() {
	const mostEntries = 32
	if len(g.Older) == 0 {
		return
	}
	last := g.Older[len(g.Older)-1]
	hits, span := g.Newest.Total-last.Total, float64(g.Newest.At-last.At)
	steps := min(hits, span, mostEntries)
	g.Older = slices.Clip(g.Older)
	for i := 1.0; i < steps; i++ {
		g.Older = append(g.Older, LogEntry{last.At + Instant(span*i/steps), last.Total + math.Floor(hits*i/steps)})
	}
}

// logCounter logs admitted hits exactly, and keeps owed cost as a sliding window does.
type logCounter Usage

func (c *logCounter) advance(b Bounds, now Instant) bool {
	g := &c.Log
	expired, base := g.through(now - b.window())
	g.Older, g.Base = g.Older[expired:], base
	if g.empty() {
		*g = LogUsage{}
	}
	steppedBack := g.Newest.At > now+b.window()
	if steppedBack {
		g.Older, g.Newest.At = nil, b.dated(now)
	}
	return c.Window.Owed.advance(b, now) || steppedBack
}

func (c *logCounter) amounts(b Bounds, at Instant) (admitted, owed float64) {
	_, expired := c.Log.through(at - b.window())
	return c.Log.Newest.Total - expired, c.Window.Owed.total(b, at)
}

func (c *logCounter) emptyAt(b Bounds) Instant {
	if c.Log.empty() {
		return c.Window.emptyAt(b)
	}
	return max(c.Window.emptyAt(b), c.Log.Newest.At+b.window())
}

func (c *logCounter) admit(b Bounds, now Instant, amount float64) { c.Log.append(b, now, amount) }

func (c *logCounter) owe(b Bounds, now Instant, amount float64) { c.Window.owe(b, now, amount) }

func (c *logCounter) refund(b Bounds, now Instant, amount float64) {
	amount = c.Window.Owed.refund(b, now, amount)
	c.Log.truncate(c.Log.Newest.Total - amount)
}

func (c *logCounter) amend(b Bounds, now Instant, amount float64, origin Origin) {
	g := &c.Log
	switch {
	case origin.At <= now-b.window():
	case amount > 0:
		g.append(b, min(origin.At, now), amount)
	default:
		// Hits since the origin join the newest entry, so that none expires early.
		newest := g.Newest
		_, before := g.through(origin.At - 1)
		g.truncate(before)
		if later := newest.Total + amount - before; later > 0 {
			g.append(b, newest.At, later)
		}
	}
}
