package wheel

import (
	"context"
	"math"
	"sync"
	"time"
)

// Sleeper lets any number of goroutines sleep on one wheel and one runtime
// timer. It has no goroutine of its own, uses no CPU while nobody sleeps, and
// needs no closing. It is safe for concurrent use.
type Sleeper struct {
	mu      sync.Mutex
	wheel   *Wheel[chan struct{}]
	alarm   *time.Timer
	alarmAt time.Time // zero while the alarm is off
}

// NewSleeper returns a Sleeper that rounds each wait up by less than one tick.
// It panics if tick is not positive.
func NewSleeper(tick time.Duration) *Sleeper {
	s := &Sleeper{wheel: New[chan struct{}](tick, time.Now())}
	s.alarm = time.AfterFunc(math.MaxInt64, s.wakeDue)
	s.alarm.Stop()
	return s
}

// SleepUntil returns nil once at has come, and never earlier. If ctx ends
// first, it returns ctx.Err().
func (s *Sleeper) SleepUntil(ctx context.Context, at time.Time) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	now := time.Now()
	wait := at.Sub(now)
	if wait <= 0 {
		return nil
	}
	woken := make(chan struct{})
	s.mu.Lock()
	// Unlike at, now.Add(wait) is sure to be on the wheel's monotonic clock.
	timer := s.wheel.Add(now.Add(wait), woken)
	s.setAlarmLocked()
	s.mu.Unlock()

	select {
	case <-woken:
		return nil
	case <-ctx.Done():
		s.mu.Lock()
		defer s.mu.Unlock()
		s.wheel.Cancel(timer)
		s.setAlarmLocked()
		return ctx.Err()
	}
}

func (s *Sleeper) wakeDue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for woken, ok := s.wheel.Pop(now); ok; woken, ok = s.wheel.Pop(now) {
		close(woken)
	}
	s.alarmAt = time.Time{}
	s.setAlarmLocked()
}

func (s *Sleeper) setAlarmLocked() {
	next, ok := s.wheel.Next()
	switch {
	case !ok:
		s.alarm.Stop()
	case !next.Equal(s.alarmAt):
		s.alarm.Reset(time.Until(next))
	}
	s.alarmAt = next
}
