package redis

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	beatInterval  = time.Second
	probeInterval = 100 * time.Millisecond // while a breaker is open
	replicaLease  = 5 * time.Second
)

var heartbeatScript = newScript(readLua("heartbeat"))

// beat tells a partition's shard that this replica is alive for the lease.
func (s *Store) beat(ctx context.Context, p partition, lease time.Duration) error {
	key := s.keys.named(p, "replicas")
	alive, err := heartbeatScript.runOnce(ctx, s.client, []string{key}, s.replicaID, lease.Milliseconds()).Int()
	if err == nil {
		s.census.observe(alive, time.Now())
	}
	return err
}

// probe sends heartbeats until ctx ends. They double as the breaker's probes.
func (s *shard) probe(ctx context.Context) {
	ticker := time.NewTicker(probeInterval)
	defer ticker.Stop()
	for lastGood := (time.Time{}); ctx.Err() == nil; {
		if start := time.Now(); !s.breaker.up() || start.Sub(lastGood) >= beatInterval {
			err := s.beatOnce(ctx)
			if ctx.Err() != nil {
				return
			}
			s.breaker.probed(err, time.Since(start))
			if err == nil {
				lastGood = start
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// beatOnce limits a probe's time. Left alone, the Cluster client would wait for a frozen node four times over.
func (s *shard) beatOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*s.store.maxWait)
	defer cancel()
	err := s.store.beat(ctx, partition(s.home.Load()), replicaLease)
	if errors.Is(err, context.DeadlineExceeded) {
		return errNoAnswerInTime
	}
	return err
}

// A census counts the server's replicas. It believes a rise at once and a fall
// only when it lasts: after an outage, the first replica back sees itself alone.
type census struct {
	mu       sync.Mutex
	replicas int
	lastSeen time.Time // when a count last came in
	lowSince time.Time
}

func (c *census) observe(alive int, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if alive >= c.replicas || now.Sub(c.lastSeen) > 2*beatInterval {
		c.lowSince = now
	}
	if alive > c.replicas || now.Sub(c.lowSince) > 3*beatInterval {
		c.replicas = alive
	}
	c.lastSeen = now
}

func (c *census) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.replicas, 1)
}
