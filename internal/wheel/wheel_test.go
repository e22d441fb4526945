package wheel

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

var origin = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// listed is a timer in the sorted list that the wheel is compared with.
type listed struct {
	id    int
	at    time.Time
	dueBy time.Time // from then on the wheel must return it
	timer Timer
}

func TestWheelAgreesWithASortedList(t *testing.T) {
	for _, tick := range []time.Duration{1, 7 * time.Microsecond, time.Millisecond, time.Second} {
		t.Run(tick.String(), func(t *testing.T) {
			for seed := range uint64(50) {
				compareWithSortedList(t, tick, seed)
			}
		})
	}
}

func compareWithSortedList(t *testing.T, tick time.Duration, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, uint64(tick)))
	// Every order of magnitude up to limit is equally likely.
	span := func(limit time.Duration) time.Duration {
		return time.Duration(rng.Int64N(int64(limit))) >> rng.IntN(60)
	}
	w := New[int](tick, origin)
	now, latest := origin, origin
	var list []listed
	stale := []Timer{{}}
	remove := func(i int) {
		stale = append(stale, list[i].timer)
		list = slices.Delete(list, i, i+1)
	}
	for step := range 1000 {
		fail := func(format string, args ...any) {
			t.Fatalf("seed %d, step %d, at %v: %s", seed, step, now, fmt.Sprintf(format, args...))
		}
		switch op := rng.IntN(20); {
		case op < 8:
			at := now.Add(span(25 * year))
			if op == 0 {
				at = now.Add(-span(25 * year))
			}
			dueBy := latest
			if at.After(latest.Add(-tick)) {
				dueBy = origin.Add((at.Sub(origin) + tick - 1).Truncate(tick))
			}
			list = append(list, listed{id: step, at: at, dueBy: dueBy, timer: w.Add(at, step)})
			slices.SortFunc(list, func(a, b listed) int { return a.dueBy.Compare(b.dueBy) })
		case op < 10 && len(list) > 0:
			i := rng.IntN(len(list))
			if !w.Cancel(list[i].timer) {
				fail("could not cancel a waiting timer")
			}
			remove(i)
		case op < 11:
			if w.Cancel(stale[rng.IntN(len(stale))]) {
				fail("cancelled a stale timer")
			}
		case op < 12:
			now = now.Add(-span(time.Hour))
		case op < 14:
			now = now.Add(span(year))
		default:
			if next, ok := w.Next(); ok && op < 17 && next.Before(origin.Add(200*year)) {
				now = next
			}
			if now.After(latest) {
				latest = now
			}
			id, ok := w.Pop(now)
			i := slices.IndexFunc(list, func(l listed) bool { return l.id == id })
			next, _ := w.Next()
			switch {
			case ok && i < 0:
				fail("popped timer %d, which is not waiting", id)
			case ok && list[i].at.After(now):
				fail("popped a timer for %v early", list[i].at)
			case ok:
				remove(i)
			case len(list) > 0 && !list[0].dueBy.After(now):
				fail("kept a timer for %v", list[0].at)
			case len(list) > 0 && !next.After(now):
				fail("nothing is due, yet Next is %v", next)
			}
		}
		next, ok := w.Next()
		if w.Len() != len(list) || ok != (len(list) > 0) {
			fail("Len is %d and Next reports %t, with %d timers waiting", w.Len(), ok, len(list))
		}
		if ok && next.After(list[0].dueBy) {
			fail("Next is %v, after a timer due by %v", next, list[0].dueBy)
		}
	}
}

func TestOverdueTimersComeInOrder(t *testing.T) {
	w := New[time.Duration](time.Millisecond, origin)
	want := []time.Duration{-year, time.Millisecond, 64 * time.Millisecond, 65 * time.Millisecond, time.Hour, 25 * year}
	for _, i := range []int{3, 5, 0, 2, 4, 1} {
		w.Add(origin.Add(want[i]), want[i])
	}
	var got []time.Duration
	for range want {
		d, _ := w.Pop(origin.Add(25 * year))
		got = append(got, d)
	}
	if !slices.Equal(got, want) {
		t.Errorf("popped %v, want %v", got, want)
	}
}

func TestReleasedEntriesAreReused(t *testing.T) {
	w := New[int](time.Millisecond, origin)
	for i := range 1000 {
		w.Cancel(w.Add(origin.Add(time.Hour), i))
		w.Add(origin, i)
		w.Pop(origin)
	}
	if len(w.slab) != 2 {
		t.Errorf("the slab has %d entries for one timer at a time", len(w.slab))
	}
}

// BenchmarkReplace cancels one of many waiting timers and adds another.
func BenchmarkReplace(b *testing.B) {
	delay := func() time.Duration { return time.Hour + rand.N(time.Hour) }
	for _, n := range []int{1_000, 1_000_000} {
		b.Run(fmt.Sprintf("timers=%d/Wheel", n), func(b *testing.B) {
			w := New[int](time.Millisecond, time.Now())
			add := func() Timer { return w.Add(time.Now().Add(delay()), 0) }
			benchmarkReplace(b, n, add, w.Cancel)
		})
		b.Run(fmt.Sprintf("timers=%d/AfterFunc", n), func(b *testing.B) {
			add := func() *time.Timer { return time.AfterFunc(delay(), func() {}) }
			benchmarkReplace(b, n, add, (*time.Timer).Stop)
		})
	}
}

func benchmarkReplace[T any](b *testing.B, n int, add func() T, cancel func(T) bool) {
	timers := make([]T, n)
	for i := range timers {
		timers[i] = add()
	}
	b.ReportAllocs()
	for b.Loop() {
		i := rand.IntN(n)
		cancel(timers[i])
		timers[i] = add()
	}
	for _, timer := range timers {
		cancel(timer)
	}
}

// BenchmarkExpire pops the earliest of many timers and adds another, so it
// includes the cost of cascading.
func BenchmarkExpire(b *testing.B) {
	for _, n := range []int{1_000, 1_000_000} {
		b.Run(fmt.Sprintf("timers=%d", n), func(b *testing.B) {
			w, now := New[int](time.Millisecond, origin), origin
			for range n {
				w.Add(now.Add(rand.N(time.Minute)), 0)
			}
			for b.Loop() {
				for _, ok := w.Pop(now); !ok; _, ok = w.Pop(now) {
					now, _ = w.Next()
				}
				w.Add(now.Add(rand.N(time.Minute)), 0)
			}
		})
	}
}
