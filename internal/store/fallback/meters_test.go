package fallback_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/limiter/storetest"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
)

// A meterBed is two replicas that meter by the hour, with a clock that tests move.
type meterBed struct {
	t      *testing.T
	now    time.Time
	remote loneRemote
	a, b   *fallback.Store
}

var hourly = storetest.Limit(limiter.FixedWindow, 1000, time.Hour)

func newMeterBed(t *testing.T, policy fallback.Policy) *meterBed {
	m := &meterBed{t: t, now: storetest.Start}
	o := fallback.Options{Policy: policy, Clock: m.clock, Manual: true}
	m.a, m.b = fallback.New(&m.remote, o), fallback.New(&m.remote, o)
	m.startEmpty()
	return m
}

func (m *meterBed) clock() time.Time { return m.now }

func (m *meterBed) startEmpty() { m.remote.Store = memory.New(memory.Options{Clock: m.clock}) }

func (m *meterBed) call(s limiter.Store, kind limiter.Kind, cost float64) {
	m.now = m.now.Add(time.Second)
	meter := storetest.Metered("a", hourly, cost)[1]
	meter.Kind, meter.Role = kind, limiter.Advisory
	storetest.Passes(m.t, s, 1, meter)
}

// used returns the remote's use of each period, newest first.
func (m *meterBed) used() (used []float64) {
	for _, s := range []*fallback.Store{m.a, m.b} {
		m.call(s, limiter.Peek, 0)
		require.NoError(m.t, s.FlushMeters(m.t.Context()))
	}
	for _, p := range storetest.Periods(m.t, m.remote.Store, "a", hourly) {
		used = append(used, p.Used)
	}
	return used
}

func TestAnEmptyRestartAtAPeriodsEndLosesNoMeteredUse(t *testing.T) {
	m := newMeterBed(t, fallback.Local)
	m.call(m.a, limiter.Spend, 90)
	m.call(m.b, limiter.Spend, 10)
	m.remote.Store = nil
	m.call(m.a, limiter.Spend, 7)
	m.call(m.b, limiter.Spend, 4)
	m.now = m.now.Add(time.Hour)
	m.call(m.a, limiter.Spend, 2)
	require.Error(t, m.a.FlushMeters(t.Context()))
	m.startEmpty()
	assert.Equal(t, []float64{2, 111}, m.used())
}

func TestARefundInAnOutageIsTakenOffItsOwnPeriod(t *testing.T) {
	m := newMeterBed(t, fallback.Local)
	m.call(m.a, limiter.Spend, 10)
	present := m.remote.Store
	m.remote.Store = nil
	m.call(m.a, limiter.Refund, 3)
	m.now, m.remote.Store = m.now.Add(time.Hour), present
	m.call(m.b, limiter.Spend, 5)
	assert.Equal(t, []float64{5, 7}, m.used())
}

func TestACallThatDenyLetsPassIsMetered(t *testing.T) {
	m := newMeterBed(t, fallback.Deny)
	m.remote.Store = nil
	m.call(m.a, limiter.Spend, 1)
	m.startEmpty()
	assert.Equal(t, []float64{1}, m.used())
}

func TestAFlushFailsWhileMeteredUseGoesBackWithACall(t *testing.T) {
	f := newFleet(1)
	r := f.replicas[0]
	f.down = true
	storetest.Call(t, r, storetest.Metered("a", hourly, 5)...)
	f.down = false
	var inTransit error
	f.meanwhile = func() { inTransit = r.FlushMeters(t.Context()) }
	storetest.Call(t, r, storetest.Metered("a", hourly, 1)...)
	require.Error(t, inTransit, "a flush before the answer")
	assert.NoError(t, r.FlushMeters(t.Context()), "a flush after it")
}
