package reliability

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// envoyDeadline is how long Envoy waits for an answer by default.
const envoyDeadline = 20 * time.Millisecond

func (r *replica) hitAsEnvoy(c caller) (admitted bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), envoyDeadline)
	defer cancel()
	return r.hit(ctx, c)
}

// pace returns the calls a second of steady traffic, and how long each phase of a test lasts.
func pace() (rate int, phase time.Duration) {
	if *measuring {
		return 1000, 2 * time.Second
	}
	return 100, 500 * time.Millisecond
}

func dwell() {
	_, phase := pace()
	time.Sleep(phase)
}

// A result is what became of one call.
type result struct {
	sent     time.Time
	took     time.Duration
	offender bool
	admitted bool
	err      error
}

type results []result

// offender has spent its quota before traffic starts, and sends every tenth call.
var offender = quota("offender")

// startTraffic sends evenly spaced calls with Envoy's deadline, whether or not
// answers come. Stopping it fails the test if the server has failed any call.
func (r *replica) startTraffic() (stop func() results) {
	r.exhaust(offender)
	var (
		mu    sync.Mutex
		all   results
		calls sync.WaitGroup
	)
	send := func(n int) {
		c := ample(n % 997)
		if n%10 == 0 {
			c = offender
		}
		res := result{sent: time.Now(), offender: c == offender}
		res.admitted, res.err = r.hitAsEnvoy(c)
		res.took = time.Since(res.sent)
		mu.Lock()
		defer mu.Unlock()
		all = append(all, res)
	}

	running, cancel := context.WithCancel(r.t.Context())
	r.t.Cleanup(calls.Wait)
	calls.Go(func() {
		rate, _ := pace()
		for n, start := 0, time.Now(); running.Err() == nil; n++ {
			time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / time.Duration(rate))))
			calls.Go(func() { send(n) })
		}
	})
	return func() results {
		r.t.Helper()
		cancel()
		calls.Wait()
		for _, res := range all {
			// A busy machine can make any call late; lateness is measured apart.
			if res.err != nil && status.Code(res.err) != codes.DeadlineExceeded {
				r.t.Fatalf("a call failed: %v", res.err)
			}
		}
		equal(r.t, "calls that the server failed", r.metric("ratelimit_service_should_rate_limit_error"), 0)
		return all
	}
}

// before returns the calls that ended before a time.
func (all results) before(t time.Time) results {
	return slices.DeleteFunc(slices.Clone(all), func(res result) bool { return res.sent.Add(res.took).After(t) })
}

// since returns the calls that began after a time.
func (all results) since(t time.Time) results {
	return slices.DeleteFunc(slices.Clone(all), func(res result) bool { return res.sent.Before(t) })
}

// offences counts the offender's calls that passed.
func (all results) offences() (n int) {
	for _, res := range all {
		if res.offender && res.admitted {
			n++
		}
	}
	return n
}

// inTime returns the share of calls that were answered inside Envoy's deadline.
func (all results) inTime() share {
	n := 0
	for _, res := range all {
		if res.err == nil && res.took <= envoyDeadline {
			n++
		}
	}
	return share(n) / share(len(all))
}

type share float64

func (s share) String() string { return fmt.Sprintf("%.2f%%", float64(100*s)) }
