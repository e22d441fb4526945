package limiter

import "math"

// Usage is what a store keeps under one [Key]. It holds what was spent, not what
// is left, so it stays valid when a limit's numbers change. The zero value is an
// idle caller, and a copy is a snapshot.
type Usage struct {
	counter counter // nil if there is none yet
	extra   *extra  // nil for most callers

	Since   Instant // when this record began; another value means that the store lost it in between
	Written Instant // when it last changed
	expires uint32  // in seconds; it never moves back
	balance int8    // of single hits over weighted calls; see evidence.go
	writes  uint16  // in this process; it wraps around
}

// extra is the part of a usage that most callers do not need. It never changes.
type extra struct {
	announced      uint16 // reports that checks with cost 0 have announced
	announcedUntil uint32 // in seconds
	bannedUntil    Instant
	restored       Instant
	restoredHits   float64
}

func (u *Usage) extras() extra {
	if u.extra == nil {
		return extra{}
	}
	return *u.extra
}

func (u *Usage) changeExtra(edit func(*extra)) {
	e := u.extras()
	edit(&e)
	u.extra = &e
}

// Expires returns the time from which the usage need not be kept.
func (u *Usage) Expires() Instant { return Instant(u.expires) * second }

// Hits returns how many hits count against the limit at the given time.
func (u *Usage) Hits(l *Limit, at Instant) float64 { return u.used(l, at) / l.hitSize() }

// BannedUntil returns the end of the caller's ban. A limit without a ban honours none.
func (u *Usage) BannedUntil(l *Limit) Instant {
	if l.Ban == 0 {
		return 0
	}
	return u.extras().bannedUntil
}

// Restored tells what the usage holds of the records before it: all that was
// written up to the given time, which came to so many hits at Since. A reset
// sets the time too, since it overrules all that came before.
func (u *Usage) Restored() (through Instant, hits float64) {
	e := u.extras()
	return e.restored, e.restoredHits
}

// Restorable returns the hits by which replicas compare their copies of a usage. For a
// meter that is its recent periods, since an outage may outlast one.
func (u *Usage) Restorable(l *Limit, at Instant) (hits float64) {
	if l.Algorithm != Meter {
		return u.Hits(l, at)
	}
	for _, p := range u.Periods() {
		if l.IsRecent(p.End, at) {
			hits += p.Used
		}
	}
	return hits
}

// A Batch is hits that were charged together.
type Batch struct {
	Origin Origin
	Hits   float64
	Slot   Slot
}

// History returns the batches which, recorded in order on an empty counter,
// bring back what counts at the given time. A meter's has its past periods too.
func (u *Usage) History(l *Limit, at Instant) (batches []Batch) {
	if at >= u.Expires() {
		return nil
	}
	for _, c := range u.current(l).history(l, max(at, u.Written)) {
		if c.amount > 0 {
			batches = append(batches, Batch{c.Origin, c.amount / l.hitSize(), c.slot})
		}
	}
	return batches
}

// HeapBytes returns about how much memory the usage holds outside itself.
func (u *Usage) HeapBytes() (bytes int) {
	if u.counter != nil {
		bytes = u.counter.bytes()
	}
	if u.extra != nil {
		bytes += 32
	}
	return bytes
}

// Unchanged reports whether nothing was written to the usage since it was copied from before.
func (u *Usage) Unchanged(before *Usage) bool { return u.writes == before.writes }

// Correct makes one correction, such as a [Record], without a store.
func (u *Usage) Correct(now Instant, c *Check) {
	u.open(&c.Limit, now)
	u.correct(now, c)
}

func (u *Usage) current(l *Limit) counter {
	if u.counter == nil {
		return algorithms[l.Algorithm].empty
	}
	return u.counter
}

// clock returns the counter's own time, which stands still while the store's
// clock makes up for a step back.
func (u *Usage) clock(now Instant) Instant { return max(now, u.Written) }

func (u *Usage) used(l *Limit, at Instant) float64 {
	if at >= u.Expires() {
		return 0
	}
	return u.current(l).used(l, u.clock(at))
}

func (u *Usage) resetAt(l *Limit, now Instant) Instant {
	reset := u.current(l).resetAt(l, u.clock(now))
	if l.IsBucket() { // it is full at its expiry, even if its rate has been lowered since
		return min(reset, u.Expires())
	}
	return reset
}

// open forgets usage that has expired. If the clock has stepped back by more
// than a window, it dates the usage to now, so that nobody is locked out.
func (u *Usage) open(l *Limit, now Instant) {
	switch {
	case now >= u.Expires():
		*u = Usage{writes: u.writes}
	case u.Written > now+l.width() && l.Algorithm != Meter && l.Algorithm != InFlight:
		used := u.used(l, now)
		u.counter, u.Written = nil, now
		u.add(l, now, change{amount: used})
	}
}

// write replaces the counter. Every change to a usage ends in it.
func (u *Usage) write(l *Limit, now Instant, next counter) {
	if u.Since == 0 {
		u.Since = now
	}
	u.counter, u.Written, u.writes = next, u.clock(now), u.writes+1
	u.keep(max(next.keepUntil(l), now+1))
}

func (u *Usage) keep(until Instant) {
	u.expires = max(u.expires, uint32(min(until.roundUp(second)/second, math.MaxUint32)))
}

// add records an amount, up to the limit's ceiling.
func (u *Usage) add(l *Limit, now Instant, c change) {
	if c.amount > 0 {
		c.amount = min(c.amount, max(l.Ceiling()-u.used(l, now), 0))
	}
	u.write(l, now, u.current(l).add(l, u.clock(now), c.dated(u.clock(now))))
}

// touch notes a change to anything but the counter.
func (u *Usage) touch(l *Limit, now Instant) { u.add(l, now, change{}) }

// dated returns the change with a time that is neither unset nor in the future.
func (c change) dated(now Instant) change {
	if c.At == 0 || c.At > now {
		c.At = now
	}
	return c
}

func (u *Usage) ban(l *Limit, now, until Instant) {
	u.changeExtra(func(e *extra) { e.bannedUntil = max(e.bannedUntil, until) })
	u.touch(l, now)
	u.keep(until)
}

// surplusLife is how long a record stays for its surplus, which is ample for a restore.
const surplusLife = 60 * second

// takeOff makes a refund, or restores a smaller copy. What it finds no hits for may be meant
// for some that the store has lost. So that surplus counts as restored already, and a later
// restore adds so much less. The time moves too, which voids one that was worked out before.
func (u *Usage) takeOff(l *Limit, now Instant, c change, take func(counter, *Limit, Instant, change) counter) {
	t := u.clock(now)
	surplus := c.amount/l.hitSize() - u.Restorable(l, t)
	u.write(l, now, take(u.current(l), l, t, c))
	if surplus += u.Restorable(l, t); surplus >= 0.5 && l.Durable() {
		u.changeExtra(func(e *extra) { e.restored, e.restoredHits = e.restored+1, e.restoredHits+surplus })
		u.keep(now + surplusLife)
	}
}

func (u *Usage) correct(now Instant, c *Check) {
	l, kind, t := &c.Limit, c.Kind, u.clock(now)
	ch := change{c.Origin, c.Terms().Amount, c.Slot}.dated(t)
	if kind == Restore {
		if u.extras().restored != c.Restoring.If {
			return
		}
		u.changeExtra(func(e *extra) { e.restored, e.restoredHits = c.Restoring.Then, c.Restoring.Hits })
		defer u.keep(now + l.width())
		if kind = Record; ch.amount < 0 {
			ch.amount = -ch.amount
			u.takeOff(l, now, ch, counter.giveBack)
			return
		}
	}
	switch kind {
	case Record:
		u.add(l, now, ch)
	case GiveBack:
		u.write(l, now, u.current(l).giveBack(l, t, ch))
	case Refund:
		u.takeOff(l, now, ch, counter.refund)
	case Reset:
		// The record stays for a window, so that no older copy of it is restored.
		u.counter, u.extra, u.balance = nil, &extra{restored: t}, 0
		u.touch(l, now)
		u.keep(now + max(l.width(), micros(l.Ban)))
	case Announce:
		u.announce(l, now, c.Cost)
	case Ban:
		u.ban(l, now, c.Origin.Until)
	case Spend, Peek, Restore:
	}
}
