package limiter

import "math"

// BucketUsage is how much has been drawn from a bucket and not yet refilled.
// For a leaky bucket that is the queue of slots already handed out.
type BucketUsage struct {
	At          Instant // when Level and Owed held
	Until       Instant // when the bucket is full again, whatever its limit has become
	Level, Owed float64 // in the measure of [Limit.hitSize]
}

// drained returns how much a bucket refills between two instants. The
// conversion stops the compiler from fusing the product into a later sum,
// which would round differently from Lua.
func (b *Bounds) drained(from, to Instant) float64 {
	return float64(float64(max(to-from, 0)) * b.Rate)
}

func (u *BucketUsage) advance(b Bounds, now Instant) bool {
	steppedBack := now < u.At && u.Level+u.Owed > 0
	if steppedBack {
		u.Until -= u.At - now
	} else {
		u.Level, u.Owed = u.amounts(b, now)
	}
	u.At = now
	return steppedBack
}

func (u *BucketUsage) amounts(b Bounds, at Instant) (admitted, owed float64) {
	if at >= u.Until {
		return 0, 0
	}
	left := u.Level - b.drained(u.At, at)
	return max(left, 0), max(u.Owed+min(left, 0), 0)
}

func (u *BucketUsage) emptyAt(b Bounds) Instant {
	if u.Level+u.Owed == 0 {
		return 0
	}
	return min(u.Until, u.refilledAt(b))
}

func (u *BucketUsage) refilledAt(b Bounds) Instant {
	return u.At + Instant(min(math.Ceil((u.Level+u.Owed)/b.Rate), float64(2*micros(MaxWindow))))
}

func (u *BucketUsage) set(b Bounds, level, owed float64) {
	u.Level, u.Owed, u.Until = level, owed, 0
	if level+owed > 0 {
		u.Until = min(u.refilledAt(b), u.At+b.Horizon)
	}
}

func (u *BucketUsage) admit(b Bounds, _ Instant, amount float64) {
	u.set(b, u.Level+amount, u.Owed)
}

func (u *BucketUsage) owe(b Bounds, _ Instant, amount float64) {
	u.set(b, u.Level, min(u.Owed+amount, max(u.Owed, b.Capacity)))
}

func (u *BucketUsage) refund(b Bounds, _ Instant, amount float64) {
	left := u.Owed - amount
	u.set(b, max(u.Level+min(left, 0), 0), max(left, 0))
}

func (u *BucketUsage) amend(b Bounds, now Instant, amount float64, origin Origin) {
	drained := b.drained(origin.At, now)
	// Of a charge to give back, only what the refill cannot have paid yet is still there.
	unpaid := max(origin.Level-drained, 0)
	level := u.Level
	switch {
	case amount > 0:
		level += max(amount-drained, 0)
	case b.Algorithm == LeakyBucket && level > unpaid:
		// Later slots are taken; moving the queue up would hand one out twice.
	default:
		level = max(level-min(-amount, unpaid), 0)
	}
	u.set(b, level, u.Owed)
}
