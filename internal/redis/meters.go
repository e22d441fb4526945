package redis

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

var metersScript = newScript(readLua("meters"))

var (
	errLostData        = errors.New("redis lost data while the meters were read")
	errUnreadableMeter = errors.New("redis holds a meter that cannot be read")
	errCorrectionsOwed = errors.New("corrections are still being written to Redis")
)

// Now returns the time on Redis's clock.
func (s *Store) Now() limiter.Instant { return s.clock.Now() }

// Meters lists the meters of an index in pages, each meter once, and removes the
// names of those that have expired. A list that may lack some ends in an error.
func (s *Store) Meters(ctx context.Context, index string) iter.Seq2[[]store.Meter, error] {
	return func(yield func([]store.Meter, error) bool) {
		losses := s.dataLosses()
		for p := range partition(partitions) {
			for after, more := "", true; more; {
				names, values, err := s.readMeters(ctx, p, index, after)
				var page []store.Meter
				if err == nil {
					page, err = decodeMeters(after, names, values)
				}
				if (err != nil || len(names) > 0) && !yield(page, err) || err != nil {
					return
				}
				if more = len(names) == store.MeterPage; more {
					after = names[len(names)-1]
				}
			}
		}
		// Nothing else tells a list that Redis has lost from one that has ended.
		if err := s.checkAllJournals(ctx); err != nil {
			yield(nil, err)
		} else if s.dataLosses() != losses {
			yield(nil, errLostData)
		}
	}
}

func (s *Store) dataLosses() (count uint32) {
	for p := range s.journals {
		count += s.journals[p].loss.Load().Count
	}
	return count
}

// readMeters returns the page of names that comes after one, and their meters'
// values. It tries again for a few seconds, as a slot that migrates needs.
func (s *Store) readMeters(ctx context.Context, p partition, index, after string) (names []string, values []any, err error) {
	const tries = 30
	for range tries {
		keys := []string{s.keys.anchor(p), s.keys.index(p, index)}
		if names, err = metersScript.runOnce(ctx, s.client, keys, after, store.MeterPage).StringSlice(); err == nil && len(names) > 0 {
			argv := make([]any, len(names))
			for i, name := range names {
				keys, argv[i] = append(keys, string(s.keys.appendCounter(nil, limiter.KeyOfRow(name)))), name
			}
			values, err = metersScript.runOnce(ctx, s.client, keys, argv...).Slice()
		}
		if err == nil || ctx.Err() != nil || refusesUs(err) || !s.routes.shard(p).breaker.up() {
			break
		}
		time.Sleep(probeInterval)
	}
	if err != nil {
		return nil, nil, naming("ZRANGE, MGET and ZREM", err)
	}
	return names, values, nil
}

// naming adds the commands that a script needs to the error, if Redis has refused it.
func naming(commands string, err error) error {
	if refusesUs(err) {
		return fmt.Errorf("an export needs %s: %w", commands, err)
	}
	return err
}

// decodeMeters leaves out a second name of one meter, which sorts right after the first.
func decodeMeters(previous string, names []string, values []any) ([]store.Meter, error) {
	page := make([]store.Meter, 0, len(names))
	for i, value := range values {
		if stored, ok := value.(string); ok && (previous == "" || limiter.KeyOfRow(names[i]) != limiter.KeyOfRow(previous)) {
			usage, ok := limiter.Decode(&limiter.Limit{Algorithm: limiter.Meter}, stored)
			if !ok {
				return nil, errUnreadableMeter
			}
			page = append(page, store.Meter{Name: names[i], Periods: usage.Periods()})
		}
		previous = names[i]
	}
	return page, nil
}

// Flush makes the corrections that the store owes, and notices any loss of data
// up to now. It fails if some part of Redis is unavailable.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.checkAllJournals(ctx); err != nil {
		return err
	}
	for p := range s.journals {
		if s.journals[p].asking.Load() > 0 || s.journals[p].hasUnanswered() {
			return errCorrectionsOwed
		}
	}
	if !s.sendBacklog(ctx) {
		return errCorrectionsOwed
	}
	return nil
}
