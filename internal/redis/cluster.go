package redis

import (
	"context"
	"errors"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// offline stands for the primary of partitions that have none, or whose primary
// we have not been able to learn.
const offline = "offline"

// followCluster keeps the routes current until ctx ends.
func (s *Store) followCluster(ctx context.Context, cluster *goredis.ClusterClient) {
	ticker := time.NewTicker(2 * probeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		// A dead primary sends no redirect, so only asking reveals its successor.
		for _, sh := range s.routes.shards() {
			if !sh.breaker.up() {
				cluster.ReloadState(ctx)
				break
			}
		}
		if found, err := s.locate(ctx, cluster); err == nil {
			s.route(ctx, found, nil)
		}
	}
}

// locate looks up the partitions in the Cluster client's map of slots. One whose
// primary has failed stays where it is, and the others are found all the same.
//
// For a slot that is missing from the map go-redis names a live node at random,
// and Redis 8 leaves out the slots of a failed primary. Their errors would open
// the breakers of healthy shards, so a partition moves only when a node confirms it.
func (s *Store) locate(ctx context.Context, cluster *goredis.ClusterClient) (primaries, error) {
	found, silent := onePrimary(offline), silentNodes{}
	for p := range found {
		if sh := s.routes.shard(partition(p)); sh != nil {
			found[p] = sh.name
		}
		key := s.keys.named(partition(p), "")
		switch node, err := cluster.MasterForKey(ctx, key); {
		case errors.Is(err, goredis.ErrClusterTopologyUnhealthy):
		case err != nil:
			return found, err
		case node.Options().Addr != found[p]:
			if name, confirmed := confirmPrimary(ctx, node, key, silent); confirmed {
				found[p] = name
			}
		}
	}
	return found, nil
}

// silentNodes holds the nodes that gave no reply during one [Store.locate], so
// that a frozen node is waited for once and not for each of its partitions.
type silentNodes map[*goredis.Client]bool

// confirmPrimary asks a node whether it serves a key, and returns the node that
// does. A node that is silent, or sees the whole Cluster as down, confirms nothing.
// One that refuses us is returned, so that [Store.checkNodes] or its breaker reports the refusal.
func confirmPrimary(ctx context.Context, node *goredis.Client, key string, silent silentNodes) (name string, confirmed bool) {
	if silent[node] {
		return "", false
	}
	err := node.MGet(ctx, key).Err()
	switch to, moved := goredis.IsMovedError(err); {
	case moved:
		return to, true
	case replied(err, "CLUSTERDOWN Hash slot"):
		return offline, true
	case replied(err, "CLUSTERDOWN"):
		return "", false
	case err == nil || isReply(err) || misconfigured(err):
		return node.Options().Addr, true
	}
	silent[node] = true
	return "", false
}
