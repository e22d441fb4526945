package redis

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"
)

const (
	beatInterval  = 500 * time.Millisecond
	probeInterval = 100 * time.Millisecond // while a breaker is open
	replicaLease  = 5 * time.Second
)

var heartbeatScript = newScript(readLua("heartbeat"))

// beat tells a partition's shard that this replica is alive for the lease.
func (s *Store) beat(ctx context.Context, p partition, lease time.Duration) error {
	keys, entry := []string{s.keys.named(p, "replicas"), s.keys.named(p, "replicas:2")}, s.replicas.entry(s.replicaID)
	reply, err := heartbeatScript.runOnce(ctx, s.client, keys, entry, lease.Milliseconds(), time.Now().UnixMilli()).Slice()
	if err != nil {
		return err
	}
	if len(reply) != 2 {
		return errBadReply
	}
	ofFormat1, _ := reply[0].(int64)
	entries, _ := reply[1].([]any)
	s.replicas.observe(int(ofFormat1), s.replicas.peers(entry, entries), time.Now())
	return nil
}

// homeOf returns the partition whose list of replicas a shard uses. Replicas of
// format 1 choose the same: the first that it serves.
func homeOf(served []partition) partition { return served[0] }

// probe sends heartbeats until ctx ends. They double as the breaker's probes.
func (s *shard) probe(ctx context.Context) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	var lastGood time.Time
	proven := s.store.journals[s.home()].runID() // the server that has shown that it can count
	for ctx.Err() == nil {
		served := *s.served.Load()
		unanswered := slices.ContainsFunc(served, func(p partition) bool { return s.store.journals[p].hasUnanswered() })
		if start := time.Now(); !s.breaker.up() || unanswered || start.Sub(lastGood) >= beatInterval-probeInterval/2 {
			took, err := s.probeOnce(ctx, served, &proven)
			if ctx.Err() != nil {
				return
			}
			if misconfigured(err) {
				s.breaker.trip(err)
			}
			if s.breaker.probed(err, took); err == nil {
				lastGood = start
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// probeOnce returns how long one round trip took. After an outage, and on a new
// server, it also has the server prove that it can count.
func (s *shard) probeOnce(ctx context.Context, served []partition, proven *string) (took time.Duration, err error) {
	// Left alone, the Cluster client would wait for a frozen node four times over.
	limited := func(roundTrips int, step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(2*roundTrips)*s.store.maxWait)
		defer cancel()
		if err := step(ctx); !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return errNoAnswerInTime
	}
	start, asked := time.Now(), s.store.clock.Now()
	if err := limited(1, func(ctx context.Context) error { return s.store.beat(ctx, homeOf(served), replicaLease) }); err != nil {
		if errors.Is(err, syscall.ECONNREFUSED) {
			for _, p := range served {
				s.store.journals[p].noteRefused(asked)
			}
		}
		return 0, err
	}
	took = time.Since(start)
	if !s.breaker.up() {
		for _, p := range served {
			s.store.journals[p].doubt(start)
		}
	}
	err = limited(4, func(ctx context.Context) error {
		if err := s.store.checkJournals(ctx, served, beatInterval/2); err != nil {
			return err
		}
		if runID := s.store.journals[homeOf(served)].runID(); runID != *proven || !s.breaker.up() {
			if err := s.store.prove(ctx, homeOf(served)); err != nil {
				return err
			}
			*proven = runID
		}
		return nil
	})
	return took, err
}
