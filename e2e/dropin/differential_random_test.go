//go:build differential

package dropin_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	commonpb "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typepb "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// No text holds an underscore or a dot: envoyproxy/ratelimit joins with them,
// and so confuses callers and shifts labels.
var (
	keys       = []string{"a", "b", "c"}
	ruleValues = []string{"", "", "x", "xy", "x*", "*y", "x*z", "*"}
	callValues = []string{"x", "y", "xy", "xz", "x/yz", "X"}
	limitNames = []string{"first", "second", "third"}
)

// windows leaves out the second and the minute, whose edges would fall between the two servers' answers.
var windows = map[string]time.Duration{
	"HOUR": time.Hour, "DAY": 24 * time.Hour, "WEEK": 7 * 24 * time.Hour, "MONTH": 30 * 24 * time.Hour, "YEAR": 365 * 24 * time.Hour,
}

// unitsApart returns units whose current windows began at different times.
// envoyproxy/ratelimit tells a caller's counters apart by that alone.
func unitsApart(now time.Time) (units []string) {
	taken := map[int64]bool{}
	for _, unit := range []string{"HOUR", "DAY", "WEEK", "MONTH", "YEAR"} {
		if start := now.Unix() - now.Unix()%int64(windows[unit].Seconds()); !taken[start] {
			taken[start], units = true, append(units, unit)
		}
	}
	return units
}

type rule struct {
	Key            string         `yaml:"key"`
	Value          string         `yaml:"value,omitempty"`
	Limit          map[string]any `yaml:"rate_limit,omitempty"`
	Shadow         bool           `yaml:"shadow_mode,omitempty"`
	Quota          bool           `yaml:"quota_mode,omitempty"`
	Shared         bool           `yaml:"share_threshold,omitempty"`
	DetailedMetric bool           `yaml:"detailed_metric,omitempty"`
	ValueToMetric  bool           `yaml:"value_to_metric,omitempty"`
	Metadata       map[string]any `yaml:"metadata,omitempty"`
	Children       []rule         `yaml:"descriptors,omitempty"`
}

// A domain makes random rules, and random calls that mostly reach them.
type domain struct {
	Name  string `yaml:"domain"`
	Rules []rule `yaml:"descriptors"`

	random *rand.Rand
	units  []string
	// plain leaves out what the servers count differently in their metrics on
	// purpose: costs, overrides, empty values and unlimited rules.
	plain bool
	width int // the most descriptors in a call
}

func newDomain(seed uint64, n int, units []string) *domain {
	d := &domain{Name: fmt.Sprint("d", n), random: rand.New(rand.NewPCG(seed, uint64(n))), units: units, plain: n%4 < 2, width: 4}
	if n%4 == 0 {
		d.width = 1
	}
	d.Rules = d.rules(3, false)
	return d
}

func pick[T any](d *domain, from []T) T { return from[d.random.IntN(len(from))] }

func (d *domain) oneIn(n int) bool { return d.random.IntN(n) == 0 }

func (d *domain) rules(depth int, valueInMetric bool) (rules []rule) {
	for range 1 + depth + d.random.IntN(2) {
		r := rule{Key: pick(d, keys), Value: pick(d, ruleValues), ValueToMetric: d.oneIn(6)}
		if slices.ContainsFunc(rules, func(other rule) bool { return other.Key == r.Key && other.Value == r.Value }) {
			continue
		}
		r.Shared = strings.Contains(r.Value, "*") && d.oneIn(2)
		if !d.oneIn(6) {
			r.Limit, r.Shadow, r.Quota, r.DetailedMetric = d.limit(), d.oneIn(5), d.oneIn(3), d.oneIn(6)
		}
		// envoyproxy/ratelimit loses the metadata of a rule with values in its
		// metrics, and keeps for good what it merges into a nested map.
		if !valueInMetric && !r.ValueToMetric && !r.DetailedMetric && d.oneIn(2) {
			r.Metadata = map[string]any{
				pick(d, keys): pick(d, []any{"text", 7, 0.5, true, []any{1, "two"}}),
				"nested":      map[string]any{"n": d.random.IntN(100)},
			}
		}
		if depth > 1 && d.oneIn(2) {
			r.Children = d.rules(depth-1, valueInMetric || r.ValueToMetric)
		}
		rules = append(rules, r)
	}
	return rules
}

func (d *domain) limit() map[string]any {
	limit := map[string]any{"unit": strings.ToLower(pick(d, d.units)), "requests_per_unit": d.requests()}
	if !d.plain && d.oneIn(8) {
		limit = map[string]any{"unlimited": true}
	}
	if d.oneIn(2) {
		limit["name"] = pick(d, limitNames)
	}
	if replaced := pick(d, limitNames); d.oneIn(4) && replaced != limit["name"] {
		limit["replaces"] = []map[string]string{{"name": replaced}}
	}
	return limit
}

func (d *domain) requests() uint32 { return pick(d, []uint32{0, 1, 2, 3, 5, 5, 10, 10, 20, 50}) }

func (d *domain) call() *rlspb.RateLimitRequest {
	request := &rlspb.RateLimitRequest{Domain: d.Name}
	for range 1 + d.random.IntN(d.width) {
		if len(request.Descriptors) > 0 && d.oneIn(6) {
			request.Descriptors = append(request.Descriptors, pick(d, request.Descriptors))
		} else {
			request.Descriptors = append(request.Descriptors, d.descriptor())
		}
	}
	switch {
	case d.plain:
	case d.oneIn(4):
		request.HitsAddend = pick(d, []uint32{1, 2, 3, 12})
	case d.oneIn(20):
		request.Domain = pick(d, []string{"unknown", strings.ToUpper(d.Name), ""})
	case d.oneIn(60):
		request.Descriptors = nil
	}
	return request
}

func (d *domain) descriptor() *commonpb.RateLimitDescriptor {
	descriptor := &commonpb.RateLimitDescriptor{}
	for rules := d.Rules; len(rules) > 0; {
		r := pick(d, rules)
		entry := &commonpb.RateLimitDescriptor_Entry{Key: r.Key, Value: strings.ReplaceAll(r.Value, "*", pick(d, []string{"x", "y", "/"}))}
		switch {
		case !d.plain && d.oneIn(15):
			entry.Value = ""
		case d.oneIn(15):
			entry.Key, entry.Value = pick(d, keys), pick(d, callValues)
		case entry.Value == "":
			entry.Value = pick(d, callValues)
		}
		descriptor.Entries = append(descriptor.Entries, entry)
		if rules = r.Children; d.oneIn(3) {
			break
		}
	}
	if d.oneIn(20) {
		descriptor.Entries = append(descriptor.Entries, &commonpb.RateLimitDescriptor_Entry{Key: "deeper", Value: "x"})
	}
	if d.plain {
		return descriptor
	}
	if d.oneIn(4) {
		descriptor.HitsAddend = wrapperspb.UInt64(pick(d, []uint64{0, 0, 0, 1, 2, 4, 30}))
	}
	// An override's enum has no week.
	if unit, known := typepb.RateLimitUnit_value[pick(d, d.units)]; known && d.oneIn(8) {
		descriptor.Limit = &commonpb.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: d.requests(), Unit: typepb.RateLimitUnit(unit)}
	}
	return descriptor
}
