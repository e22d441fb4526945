//go:build soak && linux

package reliability

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"

	"github.com/envoy-rls/envoy-rls/bench/load"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

var (
	floodCallers = flag.Int("callers", 10_000_000, "distinct callers in the flood")
	memoryLimit  = flag.Int("memory-limit", 128, "RLS_MEMORY_LIMIT in MiB, which the flood must overflow")
	soakTime     = flag.Duration("duration", 10*time.Minute, "length of the soak")
)

// strangers returns a function that carries out a plan, with a caller never seen before for each call.
func (r *replica) strangers(rule string) func(load.Plan) (calls int) {
	client, err := load.Dial(r.t.Context(), load.Target{
		Addr: r.GRPCAddr, Conns: 2, Deadline: time.Minute, Method: rlspb.RateLimitService_ShouldRateLimit_FullMethodName,
		Request: func(dst []byte, n uint32) []byte {
			dst, _ = proto.MarshalOptions{}.MarshalAppend(dst, request(1, caller{rule, strconv.Itoa(int(n))}))
			return dst
		},
		Verdict: func(message []byte) load.Verdict {
			var resp rlspb.RateLimitResponse
			if proto.Unmarshal(message, &resp) != nil || resp.GetOverallCode() != rlspb.RateLimitResponse_OK {
				return load.Failed
			}
			return load.Admitted
		},
	})
	must(r.t, err)
	r.t.Cleanup(func() { client.Close() })
	var last atomic.Uint32
	return func(plan load.Plan) int {
		plan.Caller = func() uint32 { return last.Add(1) }
		calls, err := client.Run(r.t.Context(), plan)
		must(r.t, err)
		for _, c := range calls {
			if c.Verdict != load.Admitted {
				r.t.Fatalf("the first call of caller %d did not pass", c.Caller)
			}
		}
		return len(calls)
	}
}

// peakMiB returns the most memory that the process has had resident.
func (r *replica) peakMiB() int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.PID()))
	must(r.t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	must(r.t, err)
	return kib >> 10
}

func TestSoakAFloodOfCallersStaysUnderTheCap(t *testing.T) {
	const offenderEvery = 20_000 // calls
	figures := newTable(t, "flood", "Store", "Callers", "`RLS_MEMORY_LIMIT`", "Counters held", "Evicted", "Peak resident", "Cap", "Offender's calls admitted")
	failing := testbed.StartRedis(t)
	const failsMidway = "Redis fails after a tenth"
	for name, env := range map[string]testbed.Env{
		"In process": nil, "Redis down": redisAt(testbed.FreeAddr(t)), failsMidway: redisAt(failing.Addr),
	} {
		t.Run(name, func(t *testing.T) {
			r := startReplica(t, env, testbed.Env{"RLS_MEMORY_LIMIT": fmt.Sprint(*memoryLimit, "MiB")})
			equal(t, "admitted before the flood", r.admits(quotaLimit, offender), quotaLimit)
			flood, offences := r.strangers("quota"), 0
			fail := sync.OnceFunc(func() { failing.Kill() })
			for left := *floodCallers; left > 0; {
				if name == failsMidway && left <= *floodCallers*9/10 {
					fail()
				}
				left -= flood(load.Plan{Duration: time.Hour, Calls: min(left, offenderEvery), Streams: 64})
				offences += r.admits(1, offender)
			}

			evicted, peak, most := r.metric("ratelimit_memory_evictions_total"), r.peakMiB(), 2**memoryLimit+128
			figures.add(name, *floodCallers, mib(*memoryLimit), r.metric("ratelimit_memory_counters"), evicted, mib(peak), mib(most), offences)
			equal(t, "calls admitted on a spent quota", offences, 0)
			equal(t, "the flood overflowed the table", evicted > 0, true)
			if peak > most {
				t.Errorf("the process took %d MiB, want at most %d", peak, most)
			}
		})
	}
}

func TestSoakMemoryAndGoroutinesStayFlat(t *testing.T) {
	const rate = 5000
	figures := newTable(t, "soak", "Third", "Ends after", "Calls", "Peak resident so far", "Goroutines")
	redis := testbed.StartRedis(t)
	r := startReplica(t, redisAt(redis.Addr))
	send := r.strangers("brief")

	// Each third has the same outages. The first only warms the process up.
	faults := []func(){func() {}, func() { redis.Freeze() }, func() { redis.Thaw() }, func() { redis.Kill() }, redis.Restart}
	var peak, goroutines [3]int
	start := time.Now()
	for third := range peak {
		calls := 0
		for _, change := range faults {
			change()
			calls += send(load.Plan{Duration: *soakTime / time.Duration(len(peak)*len(faults)), Rate: rate})
		}
		r.awaitUp()
		peak[third], goroutines[third] = r.peakMiB(), r.metric("go_goroutines")
		figures.add(third+1, time.Since(start).Round(time.Second).String(), calls, mib(peak[third]), goroutines[third])
	}
	if peak[2] > peak[1]+peak[1]/10 {
		t.Errorf("peak memory grew from %d to %d MiB in the last third", peak[1], peak[2])
	}
	if goroutines[2] > goroutines[0]+10 {
		t.Errorf("goroutines grew from %d to %d", goroutines[0], goroutines[2])
	}
}

func mib(n int) string { return fmt.Sprint(n, " MiB") }
