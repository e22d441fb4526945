package limiter

// Usage is what one counter has recorded. It holds what was spent, not what is
// left, so it stays valid when a limit's numbers change. The zero value is an
// idle caller, and a copy is a snapshot to which the counter may go back.
type Usage struct {
	Window WindowUsage // both windows; also what a log owes
	Bucket BucketUsage
	Log    LogUsage
}

// A counter is one algorithm's view of a Usage. Everything but amounts and
// emptyAt expects advance to have been called for the same instant.
type counter interface {
	// advance brings the counter to now. It reports true if the counter was
	// written in the future and had to be moved back, which must be stored.
	advance(b Bounds, now Instant) bool
	// amounts returns the usage at a time not before the last advance.
	amounts(b Bounds, at Instant) (admitted, owed float64)
	// emptyAt returns when nothing will be left of the usage.
	emptyAt(b Bounds) Instant

	admit(b Bounds, now Instant, amount float64)
	owe(b Bounds, now Instant, amount float64)
	refund(b Bounds, now Instant, amount float64)
	amend(b Bounds, now Instant, amount float64, origin Origin)
}

func (u *Usage) counter(a Algorithm) counter {
	switch a {
	case TokenBucket, LeakyBucket:
		return &u.Bucket
	case SlidingLog:
		return (*logCounter)(u)
	default:
		return &u.Window
	}
}

// EmptyAt returns the time from which the usage need not be kept.
func (u *Usage) EmptyAt(l *Limit) Instant { return u.counter(l.Algorithm).emptyAt(l.Bounds()) }

// Hits returns how much of the usage is left at the given time, in hits.
func (u *Usage) Hits(l *Limit, at Instant) (admitted, owed float64) {
	admitted, owed = u.counter(l.Algorithm).amounts(l.Bounds(), at)
	return admitted / l.hitSize(), owed / l.hitSize()
}

// A Batch is hits that were admitted at one time.
type Batch struct {
	At   Instant
	Hits float64
}

// History returns batches which, amended to an empty counter in order, bring
// back the admitted usage that is left at now. A log's are dated to its newest
// entry, since hits can only be added at a log's end.
func (u *Usage) History(l *Limit, now Instant) []Batch {
	admitted, _ := u.Hits(l, now)
	switch {
	case admitted == 0:
		return nil
	case l.IsBucket():
		return []Batch{{now, admitted}}
	case l.Algorithm == SlidingLog:
		return []Batch{{u.Log.Newest.At, admitted}}
	}
	b, t := l.Bounds(), &u.Window.Admitted
	return t.Current.history(b, t.Start, t.Previous.history(b, t.Start-b.window(), nil))
}

// HeapBytes returns a bound on the memory that the usage holds outside itself.
func (u *Usage) HeapBytes() int {
	const entrySize, growth = 16, 2
	return len(u.Log.Older) * entrySize * growth
}
