package decision

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/envoy-rls/envoy-rls/internal/descriptors"
)

// A Stat is one of the counts kept for each rule, in hits.
type Stat uint8

// The stats. TotalHits is the sum of WithinLimit, OverLimit and RefusedElsewhere.
const (
	TotalHits Stat = iota
	WithinLimit
	NearLimit
	OverLimit
	Shadowed
	RefusedElsewhere
	statCount
)

var statDocs = [statCount]struct{ name, help string }{
	{"total_hits", "Hits that met the rule."},
	{"within_limit", "Hits that the rule admitted and charged."},
	{"near_limit", "Admitted hits that were near the limit."},
	{"over_limit", "Hits that were over the limit, shadow rules included."},
	{"shadow_mode", "Hits that were over the limit of a shadow rule."},
	{"refused_elsewhere", "Hits within the limit whose call another rule refused."},
}

// String returns the last part of the stat's metric name.
func (s Stat) String() string { return statDocs[s].name }

// Counts is what one series has counted.
type Counts struct {
	Domain   string
	Path     string   // of the rule; empty for limits that came in requests
	Rule     string   // the limit's name, or else the path
	Segments []string // "key" or "key_value" for each level
	Hits     [statCount]uint64
}

// Counts returns the counts of every series. A rule has one for each of its
// limits, and more if it puts request values in metrics.
func (s *Service) Counts() []Counts { return s.stats.counts() }

type seriesID struct{ domain, path, label, segments string }

type series struct {
	id   seriesID
	hits [statCount]atomic.Uint64

	sweptAt uint64 // TotalHits at the last sweep
}

func (s *series) add(stat Stat, hits uint64) { s.hits[stat].Add(hits) }

const (
	// maxRequestSeries bounds the series whose labels come from requests. Past
	// it, hits are counted under their rule alone.
	maxRequestSeries = 2000
	sweepInterval    = 5 * time.Minute
)

// stats holds the series, which outlive reloads, and exports them.
type stats struct {
	unmatched                   *prometheus.CounterVec
	unknownDomain, globalShadow prometheus.Counter
	descs                       [statCount]*prometheus.Desc
	overrides                   *series // past the bound

	mu        sync.RWMutex
	byRule    map[seriesID]*series
	byRequest map[seriesID]*series
	swept     time.Time
}

func newStats(r prometheus.Registerer) *stats {
	s := &stats{
		byRule: map[seriesID]*series{}, byRequest: map[seriesID]*series{},
		overrides: &series{id: seriesID{label: overrideLabel}},
		unmatched: promauto.With(r).NewCounterVec(prometheus.CounterOpts{
			Name: "ratelimit_service_unmatched_descriptors_total", Help: "Descriptors that no rule limits.",
		}, []string{"domain", "reason"}),
		globalShadow: promauto.With(r).NewCounter(prometheus.CounterOpts{
			Name: "ratelimit_service_global_shadow_mode", Help: "Calls that passed only because of the global shadow mode.",
		}),
	}
	s.unknownDomain = s.unmatched.WithLabelValues("", "unknown_domain")
	for stat, doc := range statDocs {
		s.descs[stat] = prometheus.NewDesc("ratelimit_service_rate_limit_"+doc.name, doc.help, []string{"domain", "key1", "key2", "rule"}, nil)
	}
	if r != nil {
		r.MustRegister(s)
	}
	return s
}

func (s *stats) ofRule(id seriesID) *series {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byRule[id] == nil {
		s.byRule[id] = &series{id: id}
	}
	return s.byRule[id]
}

func (s *stats) ofRequest(id seriesID, whenFull *series) *series {
	s.mu.RLock()
	found := s.byRequest[id]
	s.mu.RUnlock()
	if found != nil {
		return found
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byRequest) >= maxRequestSeries && time.Since(s.swept) >= sweepInterval {
		s.swept = time.Now()
		maps.DeleteFunc(s.byRequest, func(_ seriesID, old *series) bool {
			before := old.sweptAt
			old.sweptAt = old.hits[TotalHits].Load()
			return old.sweptAt == before
		})
	}
	if s.byRequest[id] == nil {
		if len(s.byRequest) >= maxRequestSeries {
			return whenFull
		}
		s.byRequest[id] = &series{id: id}
	}
	return s.byRequest[id]
}

// keepOnly drops the series of what a reload removed.
func (s *stats) keepOnly(before, after *descriptors.Rules) {
	kept := map[seriesID]bool{}
	for _, rule := range after.All() {
		for limit := range max(len(rule.Limits), 1) {
			id := ruleSeriesID(rule, limit)
			id.segments = ""
			kept[id] = true
		}
	}
	for _, old := range s.all() {
		if id := old.id; id.path != "" && !kept[seriesID{id.domain, id.path, id.label, ""}] {
			s.mu.Lock()
			delete(s.byRule, id)
			delete(s.byRequest, id)
			s.mu.Unlock()
		}
	}
	for _, d := range before.Domains() {
		if after.Domain(d.Name) == nil {
			s.unmatched.DeleteLabelValues(labelValue(d.Name), "no_rule")
		}
	}
}

func (s *stats) all() []*series {
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := slices.AppendSeq(slices.Collect(maps.Values(s.byRule)), maps.Values(s.byRequest))
	if s.overrides.hits[TotalHits].Load() > 0 {
		all = append(all, s.overrides)
	}
	return all
}

func (s *stats) counts() []Counts {
	var counts []Counts
	for _, series := range s.all() {
		id := series.id
		c := Counts{Domain: id.domain, Path: id.path, Rule: id.label, Segments: strings.Split(id.segments, segmentEnd)}
		for stat := range c.Hits {
			c.Hits[stat] = series.hits[stat].Load()
		}
		counts = append(counts, c)
	}
	return counts
}

// Describe implements [prometheus.Collector].
func (s *stats) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range s.descs {
		ch <- d
	}
}

// Collect implements [prometheus.Collector]. Series that differ only below the
// second level have the same labels, and are added up.
func (s *stats) Collect(ch chan<- prometheus.Metric) {
	sums := map[[4]string][statCount]uint64{}
	for _, c := range s.counts() {
		labels := [4]string{labelValue(c.Domain), c.Segments[0], "", labelValue(c.Rule)}
		if len(c.Segments) > 1 {
			labels[2] = c.Segments[1]
		}
		sum := sums[labels]
		for stat, hits := range c.Hits {
			sum[stat] += hits
		}
		sums[labels] = sum
	}
	for labels, sum := range sums {
		for stat, hits := range sum {
			ch <- prometheus.MustNewConstMetric(s.descs[stat], prometheus.CounterValue, float64(hits), labels[:]...)
		}
	}
}
