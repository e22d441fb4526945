package limiter_test

import (
	"testing"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

func TestKeysTellCountersApart(t *testing.T) {
	caller := func(domain string, entries ...string) limiter.Caller {
		c := limiter.NewCaller(nil, domain)
		for i := 0; i < len(entries); i += 2 {
			c = c.With(entries[i], entries[i+1], false)
		}
		return c
	}
	callers := []limiter.Caller{
		caller("d", "user", "x_path_y"), caller("d", "user", "x", "path", "y"), caller("d", "user_x", "path_y"),
		caller("d", "user", ""), caller("d", "", "user"), caller("d"), caller("duser"), caller("e", "user", ""),
		caller("d", "path", "/a/*"), caller("d").With("path", "/a/*", true),
	}
	limits := []limiter.Limit{
		{Unit: limiter.Second}, {Unit: limiter.Minute}, {Unit: limiter.Minute, Algorithm: limiter.FixedWindow},
		{Unit: limiter.Week}, {Unit: limiter.Week, Calendar: true}, {Unit: limiter.Month}, {Unit: limiter.Month, Calendar: true},
	}
	seen := map[limiter.Key]bool{}
	for _, c := range callers {
		id := c.ID()
		for _, l := range limits {
			l = l.WithDefaults(0)
			key := id.Key(l.Shape())
			if seen[key] {
				t.Errorf("%q under %v shares its key", c, l)
			}
			if seen[key] = true; key.Spread() != id.Key(limiter.Shape{}).Spread() {
				t.Errorf("%q has limits of different spreads", c)
			}
		}
	}
}

func TestNumbersAndSpellingDoNotChangeTheShape(t *testing.T) {
	a := limiter.Limit{Requests: 5, Unit: limiter.Minute}.WithDefaults(0)
	b := limiter.Limit{Requests: 9, Unit: limiter.Second, Multiplier: 60, Charge: limiter.ChargeAlways}.WithDefaults(0)
	if a.Shape() != b.Shape() {
		t.Errorf("%v and %v count apart", a, b)
	}
}

func TestRatesSlideAndQuotasReset(t *testing.T) {
	for _, c := range []struct {
		limit          limiter.Limit
		fallback, want limiter.Algorithm
	}{
		{limit: limiter.Limit{Unit: limiter.Hour, Multiplier: 23}, want: limiter.SlidingWindow},
		{limit: limiter.Limit{Unit: limiter.Hour, Multiplier: 24}, want: limiter.FixedWindow},
		{limit: limiter.Limit{Unit: limiter.Day}, fallback: limiter.TokenBucket, want: limiter.TokenBucket},
		{limit: limiter.Limit{Unit: limiter.Month, Calendar: true}, fallback: limiter.TokenBucket, want: limiter.FixedWindow},
		{limit: limiter.Limit{Unit: limiter.Day, Algorithm: limiter.SlidingLog}, fallback: limiter.TokenBucket, want: limiter.SlidingLog},
	} {
		if got := c.limit.WithDefaults(c.fallback).Algorithm; got != c.want {
			t.Errorf("%+v with the default %q counts by %v; want %v", c.limit, c.fallback, got, c.want)
		}
	}
}
