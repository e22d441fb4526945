package admin

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	tallySlots = 128
	// fullySeen is how many events of each second are all counted. Later ones
	// are sampled ever more thinly: of 100,000, about 900 reach the lock.
	fullySeen = 128
	// meanLife is how fast counts fade. A steady source's count settles at its
	// events per meanLife.
	meanLife = time.Minute
	// forgotten is the count that one event has after three minutes.
	forgotten = 0.05
)

// A tally finds the commonest of recent events in fixed memory, by the
// Space-Saving algorithm. Its counts are estimates, and a rare event may be
// missed while others flood it. The zero value is ready for use.
type tally[T any] struct {
	thisSecond atomic.Uint64

	mu      sync.Mutex
	slots   []slot[T]
	fadedAt time.Time
}

type slot[T any] struct {
	id        uint64
	count     float64 // since it got the slot
	inherited float64 // what it may have had before
	last      time.Time
	example   T
}

// sample returns how many events this one stands for, or 0 if it is to be skipped.
func (t *tally[T]) sample() (weight uint64) {
	n := t.thisSecond.Add(1)
	if n == 1 {
		time.AfterFunc(time.Second, func() { t.thisSecond.Store(0) })
	}
	if weight = 1 + n/fullySeen; rand.Uint64N(weight) != 0 {
		return 0
	}
	return weight
}

// add counts a sampled event, which becomes the example of its kind.
func (t *tally[T]) add(id, weight uint64, example T) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fadeLocked(now)
	s := t.slotLocked(id)
	s.count, s.last, s.example = s.count+float64(weight), now, example
}

func (t *tally[T]) slotLocked(id uint64) *slot[T] {
	var least *slot[T]
	for i := range t.slots {
		switch s := &t.slots[i]; {
		case s.id == id:
			return s
		case least == nil || s.count+s.inherited < least.count+least.inherited:
			least = s
		}
	}
	if len(t.slots) < tallySlots {
		t.slots = append(t.slots, slot[T]{id: id})
		return &t.slots[len(t.slots)-1]
	}
	*least = slot[T]{id: id, inherited: least.count + least.inherited}
	return least
}

func (t *tally[T]) fadeLocked(now time.Time) {
	elapsed := now.Sub(t.fadedAt)
	if elapsed < time.Second {
		return
	}
	t.fadedAt = now
	left := math.Exp(-elapsed.Seconds() / meanLife.Seconds())
	for i := range t.slots {
		t.slots[i].count *= left
		t.slots[i].inherited *= left
	}
	t.slots = slices.DeleteFunc(t.slots, func(s slot[T]) bool { return s.count < forgotten })
}

// ranked returns every slot, commonest first.
func (t *tally[T]) ranked() []slot[T] {
	t.mu.Lock()
	t.fadeLocked(time.Now())
	slots := slices.Clone(t.slots)
	t.mu.Unlock()
	slices.SortStableFunc(slots, func(a, b slot[T]) int { return cmp.Compare(b.count, a.count) })
	return slots
}
