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
// the breakers of healthy shards, so a partition moves only on a node's word.
func (s *Store) locate(ctx context.Context, cluster *goredis.ClusterClient) (primaries, error) {
	found, nodes := onePrimary(offline), inquiry{}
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
			if name, confirmed := nodes.primaryOf(ctx, key, node); confirmed {
				found[p] = name
			}
		}
	}
	return found, nil
}

// An inquiry asks Cluster nodes who serves keys. It holds the nodes that gave
// no reply, so that a frozen one is waited for once.
type inquiry map[*goredis.Client]bool

// primaryOf names the node itself unless it denies serving the key. A node that
// is silent, or sees the whole Cluster as down, confirms nothing. One that turns
// us away is named, for [Store.checkNodes] or its breaker to report.
func (silent inquiry) primaryOf(ctx context.Context, key string, node *goredis.Client) (name string, confirmed bool) {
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
	case err == nil || passing(err) || misconfigured(err):
		return node.Options().Addr, true
	}
	silent[node] = true
	return "", false
}
