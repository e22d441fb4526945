package e2e

import (
	"flag"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

var cascadePlot = flag.String("cascade-plot", "", "write the cascade test's data and plot to this path, from the repository's root, plus .csv and .svg")

const (
	cascadeCapacity = 100 // of each backend, a second
	cascadeOffered  = cascadeCapacity * 18 / 10
)

// A cascadeRun is what happened when backend B was killed under load, and later brought back.
type cascadeRun struct {
	name                         string
	start, killed, returned, end time.Time
	a, b                         *fragileBackend

	mu              sync.Mutex
	refused, failed []time.Time
}

func startCascade(t *testing.T, name, rules string) (run *cascadeRun, stop func()) {
	bed := startBackends(t, rules, cascadeCapacity, cascadeCapacity)
	run = &cascadeRun{name: name, start: time.Now(), a: bed.backends[0], b: bed.backends[1]}
	stopLoad := bed.offer(cascadeOffered, func(status int) {
		run.mu.Lock()
		defer run.mu.Unlock()
		switch status {
		case http.StatusOK:
		case http.StatusTooManyRequests:
			run.refused = append(run.refused, time.Now())
		default:
			run.failed = append(run.failed, time.Now())
		}
	})
	time.Sleep(3 * time.Second)
	if run.a.crashCount()+run.b.crashCount() > 0 {
		t.Fatal("a backend went down while both shared the load")
	}
	run.b.kill()
	run.killed = time.Now()
	time.Sleep(6 * time.Second)
	return run, func() {
		run.end = time.Now()
		stopLoad()
	}
}

func (r *cascadeRun) bringBack(t *testing.T) {
	r.b.start(t)
	r.returned = time.Now()
	time.Sleep(5 * time.Second)
}

// cascadeRates are requests a second, by what became of them.
type cascadeRates struct{ a, b, refused, failed float64 }

func (r *cascadeRun) rates(from, to time.Time) (rates cascadeRates) {
	rate := func(events []time.Time) (n float64) {
		for _, at := range events {
			if !at.Before(from) && at.Before(to) {
				n++
			}
		}
		return n / to.Sub(from).Seconds()
	}
	r.a.with(func() { rates.a = rate(r.a.served) })
	r.b.with(func() { rates.b = rate(r.b.served) })
	r.mu.Lock()
	defer r.mu.Unlock()
	rates.refused, rates.failed = rate(r.refused), rate(r.failed)
	return rates
}

// sustains waits until three seconds on end are as wanted. On a quiet machine
// the last three are; a stall costs throughput that no limit could give back.
func (r *cascadeRun) sustains(t *testing.T, what string, wanted func(cascadeRates) bool) {
	t.Helper()
	var rates cascadeRates
	defer func() { t.Logf("%s: %+v", what, rates) }()
	testbed.Eventually(t, what, func() bool {
		if r.a.crashCount()+r.b.crashCount() > 0 {
			t.Fatal("a backend was overloaded and went down")
		}
		now := time.Now()
		rates = r.rates(now.Add(-3*time.Second), now)
		return wanted(rates)
	})
}

func (b *fragileBackend) crashCount() (n int) {
	b.with(func() { n = len(b.crashes) })
	return n
}

func TestACapacityLimitStopsACascade(t *testing.T) {
	var runs []*cascadeRun
	t.Run("without the rule", func(t *testing.T) {
		run, stop := startCascade(t, "Without the rule", "domain: backends")
		testbed.Eventually(t, "the other backend to go down", func() bool { return run.a.crashCount() > 0 })
		if *cascadePlot != "" {
			run.bringBack(t)
		}
		stop()
		runs = append(runs, run)
	})
	t.Run("with the rule", func(t *testing.T) {
		run, stop := startCascade(t, "With capacity_of: orders, share: 0.9", exampleBackendRules(t))
		run.sustains(t, "the survivor to serve 85% of its capacity, and the excess to get 429", func(r cascadeRates) bool {
			return r.a >= 0.85*cascadeCapacity && r.a <= cascadeCapacity && r.refused >= 0.7*cascadeCapacity && r.failed == 0
		})
		run.bringBack(t)
		run.sustains(t, "the limit to rise again", func(r cascadeRates) bool {
			return r.a+r.b >= 1.6*cascadeCapacity && r.failed == 0
		})
		stop()
		runs = append(runs, run)
	})
	if *cascadePlot != "" && !t.Failed() {
		writeCascade(t, testbed.RepoPath(t, *cascadePlot), runs)
	}
}
