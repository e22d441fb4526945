// Package redis keeps usage in Redis, shared by every replica of the server.
//
// Concurrent calls share one call of a Lua script, which decides them in order
// on Redis's clock. Each script leaves a receipt, so the store finds out what
// became of one whose answer was lost, and notices when Redis has lost data.
// How to answer a call that Redis did not decide is the business of package fallback.
package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	goredis "github.com/redis/go-redis/v9"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

// DefaultMaxWait is the longest that a call waits for Redis unless told otherwise.
const DefaultMaxWait = 100 * time.Millisecond

// Options configure a [Store].
type Options struct {
	Endpoint  Endpoint
	KeyPrefix string
	MaxWait   time.Duration // [DefaultMaxWait] if 0

	// Domains returns the domains that this replica serves. Replicas with a domain
	// in common are one deployment. If it is nil, all replicas are.
	Domains func() []string
	// Replicas is how many replicas to assume until Redis has told.
	Replicas int

	Losses     *store.Losses
	Log        *slog.Logger
	Registerer prometheus.Registerer

	// Tests put the script and the store on a clock of their own.
	decide *script
	clock  func() time.Time
}

// A Store is a [limiter.Store] that decides calls in Redis. It is safe for concurrent use.
type Store struct {
	client    goredis.UniversalClient
	keys      keyspace
	decide    *script
	maxWait   time.Duration
	clock     store.Clock
	log       *slog.Logger
	metrics   metrics
	replicaID string

	oneServer atomic.Bool // any keys may meet in a script
	slotted   atomic.Bool // Redis has refused keys of two slots in one script
	routes    routes
	replicas  replicaCount
	journals  [partitions]journal
	evictions evictions
	backlog   backlog
	doubts    doubts
	watcher   atomic.Pointer[func([]limiter.Check, []limiter.Result)]

	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Connect returns a store. It fails if Redis refuses the credentials, is not of the
// stated topology or cannot run the script. If Redis is merely absent the store
// starts out unavailable, and keeps trying.
func Connect(ctx context.Context, o Options) (*Store, error) {
	s := &Store{
		keys: keyspace(o.KeyPrefix), decide: cmp.Or(o.decide, decideScript), maxWait: cmp.Or(o.MaxWait, DefaultMaxWait),
		log: cmp.Or(o.Log, slog.Default()), metrics: newMetrics(o.Registerer), replicaID: rand.Text(),
		clock:    store.Clock{Local: o.clock},
		replicas: replicaCount{domains: o.Domains, assumed: o.Replicas},
		backlog:  backlog{losses: o.Losses, wake: make(chan struct{}, 1)},
	}
	if !s.keys.valid() {
		return nil, fmt.Errorf("redis: the key prefix %q starts its braces with {}, so a caller's keys would not share a slot", o.KeyPrefix)
	}
	for p := range s.journals {
		s.journals[p].init(s, partition(p))
	}
	// Sockets outwait calls: a timeout costs the connection and the answers on it.
	ioTimeout := max(s.maxWait, DefaultMaxWait) * 5 / 2
	s.client = o.Endpoint.newClient(ioTimeout)
	s.slotted.Store(o.Endpoint.Cluster)

	found, err := s.survey(ctx, o.Endpoint, ioTimeout)
	if _, fatal := errors.AsType[setupError](err); fatal {
		_ = s.client.Close()
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.route(ctx, found, err)
	s.workers.Go(func() { s.sendBacklogUntil(ctx) })
	if cluster, ok := s.client.(*goredis.ClusterClient); ok {
		s.workers.Go(func() { s.followCluster(ctx, cluster) })
	}
	if o.Registerer != nil {
		o.Registerer.MustRegister(stateCollector{s})
	}
	return s, nil
}

// Drain tells the store that no more calls will come. A primary that was only too slow
// for them comes back into use at its next probe, and can take the usage that it has missed.
// The store also looks for a loss of data now, while there is time to restore it.
func (s *Store) Drain(ctx context.Context) {
	for _, sh := range s.routes.shards() {
		sh.breaker.allow(s.maxWait)
	}
	if deadline, ok := ctx.Deadline(); ok { // a frozen primary must leave time to write to the others
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/4)
		defer cancel()
	}
	checked := make(chan struct{})
	s.workers.Go(func() {
		defer close(checked)
		_ = s.checkAllJournals(ctx) // the probes go on looking
	})
	select {
	case <-checked:
	case <-ctx.Done():
	}
}

// Close makes the corrections that are still owed if Redis can take them, tells
// the other replicas that this one is leaving, and disconnects.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), max(10*s.maxWait, time.Second))
	defer cancel()
	_ = s.checkAllJournals(ctx) // what stays open is reported below
	s.sendBacklog(ctx)
	s.resolveDoubts(ctx, true)
	s.sendBacklog(ctx)
	s.stop()
	s.workers.Wait()
	s.reportUnsent()
	for _, sh := range s.routes.shards() {
		if sh.breaker.up() {
			_ = s.beat(ctx, sh.home(), 0) // else the lease lapses
		}
	}
	return s.client.Close()
}

// Reachable reports whether calls for the key are being sent to Redis. The
// answer is the same for all keys of one [limiter.Key.Spread].
func (s *Store) Reachable(k limiter.Key) bool { return s.routes.shard(partitionOf(k)).breaker.up() }

// DataLoss tells what Redis has lost of the keys with this one's [limiter.Key.Spread].
func (s *Store) DataLoss(k limiter.Key) store.DataLoss {
	return *s.journals[partitionOf(k)].loss.Load()
}

// Watch has see called with the checks that the store sends by itself, such as give-backs, and their results.
func (s *Store) Watch(see func([]limiter.Check, []limiter.Result)) { s.watcher.Store(&see) }

// sendOwn sends checks that no caller waits for, and reports whether all were decided.
func (s *Store) sendOwn(checks []limiter.Check, results []limiter.Result, wait time.Duration) bool {
	_, err := s.send(checks, results, time.Now().Add(wait), wait)
	if see := s.watcher.Load(); see != nil {
		(*see)(checks, results)
	}
	return err == nil
}

// Replicas returns how many replicas this deployment has, as last seen.
func (s *Store) Replicas() int { return s.replicas.count() }

// Shards reports, for each primary, whether calls are being sent to it.
func (s *Store) Shards() map[string]bool {
	up := map[string]bool{}
	for name, sh := range s.routes.shards() {
		up[name] = sh.breaker.up()
	}
	return up
}

// Failures returns, for each primary that calls are not sent to, the latest cause.
func (s *Store) Failures() map[string]error {
	causes := map[string]error{}
	for name, sh := range s.routes.shards() {
		if cause := sh.breaker.cause.Load(); cause != nil {
			causes[name] = *cause
		}
	}
	return causes
}

func (s *Store) grain() grain {
	if s.oneServer.Load() && !s.slotted.Load() {
		return anyKeys
	}
	return onePartition
}
