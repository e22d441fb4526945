package limiter

import "slices"

// Meter keeps a caller's use of each period, for a bill. It refuses nothing, and
// takes no guesses and no refused attempts.
const Meter Algorithm = 8

// A Row lists a meter, so that it can be found without knowing its caller.
type Row struct {
	Index string // names the list; it becomes part of a key's name
	Name  string // the meter's entry in it, which starts with the meter's key
}

// KeyOfRow returns the key of the meter that is listed under a name.
func KeyOfRow(name string) (k Key) {
	copy(k[:], name)
	return k
}

// ForMeter returns the check that meters this check's cost for the caller.
func (c *Check) ForMeter(id *CallerID, row *Row) Check {
	m := *c
	m.Limit = c.Limit.Meter()
	m.Key, m.Row = id.Key(m.Limit.Shape()), row
	return m
}

// Meter returns the limit of the meter that has this limit's periods.
func (l *Limit) Meter() Limit {
	m := Limit{
		Algorithm: Meter, Unit: l.Unit, Multiplier: max(l.Multiplier, 1), Charge: l.Charge,
		Calendar: l.Calendar, StartsOn: l.StartsOn, Zone: l.Zone,
	}
	if m.Charge == ChargeAlways {
		m.Charge = ChargeAdmitted
	}
	return m
}

// A Period is a caller's use between two times. When the day on which months
// start is moved, the period in progress runs to its end and the next is shorter.
type Period struct {
	Start, End Instant
	Used       float64
}

// IsRecent reports whether a period that ends at the given time is the present one or the one before.
func (l *Limit) IsRecent(end, now Instant) bool { return end.Add(l.Window()) > now }

// Periods returns the periods in which a meter was used, newest first.
func (u *Usage) Periods() []Period {
	m, _ := u.counter.(meter)
	return slices.Clone(m.periods)
}

// PeriodAt returns the period of a meter that holds an instant, if it was used.
func (u *Usage) PeriodAt(at Instant) (p Period, found bool) {
	m, _ := u.counter.(meter)
	if place, found := m.find(at); found {
		return m.periods[place], true
	}
	return p, false
}

type meter struct{ periods []Period } // newest first

// maxPeriods holds the current period, three before it, and a short one that a move of the day adds.
const maxPeriods = 5

// find returns the place of the period that holds an instant, or else where it belongs.
func (m meter) find(at Instant) (place int, found bool) {
	for place < len(m.periods) && m.periods[place].Start > at {
		place++
	}
	return place, place < len(m.periods) && at < m.periods[place].End
}

func (m meter) used(_ *Limit, now Instant) float64 {
	if place, found := m.find(now); found {
		return m.periods[place].Used
	}
	return 0
}

func (meter) resetAt(_ *Limit, now Instant) Instant { return now }

// keepUntil allows for three more periods, and for months of 31 days.
func (m meter) keepUntil(l *Limit) Instant {
	if len(m.periods) == 0 {
		return 0
	}
	return m.periods[0].End + l.width()/5*16
}

func (m meter) add(l *Limit, _ Instant, c change) counter {
	place, found := m.find(c.At)
	if found || c.amount == 0 {
		return m.changed(c.At, c.amount)
	}
	p := Period{c.From, c.Until, c.amount}
	if p.End == 0 {
		p.Start, p.End = l.Period(c.At)
	}
	if place > 0 {
		p.End = min(p.End, m.periods[place-1].Start)
	}
	if place < len(m.periods) {
		p.Start = max(p.Start, m.periods[place].End)
	}
	periods := slices.Concat(m.periods[:place], []Period{p}, m.periods[place:])
	return meter{periods[:min(len(periods), maxPeriods)]}
}

func (m meter) changed(at Instant, amount float64) counter {
	if place, found := m.find(at); found {
		m.periods = slices.Clone(m.periods)
		m.periods[place].Used = max(m.periods[place].Used+amount, 0)
	}
	return m
}

func (m meter) giveBack(_ *Limit, _ Instant, c change) counter { return m.changed(c.At, -c.amount) }

// refund goes by the refund's own time, since one made in an outage may arrive in the next period.
func (m meter) refund(l *Limit, now Instant, c change) counter { return m.giveBack(l, now, c) }

func (m meter) history(_ *Limit, now Instant) (changes []change) {
	for _, p := range slices.Backward(m.periods) {
		changes = append(changes, change{At: min(now, p.End-1), From: p.Start, Until: p.End, amount: p.Used})
	}
	return changes
}

func (meter) decode(_ *Limit, h header, tail *reader) counter {
	used := h.amount
	var m meter
	for tail.more() {
		if m.periods != nil {
			used = tail.float()
		}
		m.periods = append(m.periods, Period{tail.seconds(), tail.seconds(), used})
	}
	return m
}

func (m meter) bytes() int { return 24 + 24*cap(m.periods) }
