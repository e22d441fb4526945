package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/envoy-rls/envoy-rls/internal/redis"
	"github.com/envoy-rls/envoy-rls/internal/settings"
	"github.com/envoy-rls/envoy-rls/internal/store"
	"github.com/envoy-rls/envoy-rls/internal/store/fallback"
	"github.com/envoy-rls/envoy-rls/internal/store/memory"
	"github.com/envoy-rls/envoy-rls/internal/store/refusals"
)

func (a *app) openStore(ctx context.Context) error {
	r, d := &a.settings.Redis, &a.settings.Decisions
	losses := store.NewLosses(a.log, a.metrics)
	if !r.Enabled() {
		a.log.Info("no Redis is set, so usage is counted in this process and not shared with other replicas")
		a.meters = memory.New(memory.Options{Limit: d.MemoryLimit, Losses: losses, Registerer: a.metrics})
		a.store = a.meters
		return nil
	}

	endpoint, err := redisEndpoint(r, a.log)
	if err != nil {
		return err
	}
	redis.LogClientTo(a.log)
	a.redis, err = redis.Connect(ctx, redis.Options{
		Endpoint: endpoint, KeyPrefix: r.KeyPrefix, MaxWait: r.MaxWait, Domains: a.domains, Replicas: d.Replicas,
		Losses: losses, Log: a.log, Registerer: a.metrics,
	})
	if err != nil {
		return err
	}
	a.log.Info("usage is counted in Redis", "redis", endpoint.String(), "topology", r.Topology, "on_failure", d.OnStoreFailure.String())

	forRefusals := d.MemoryLimit / 8
	backed := fallback.New(a.redis, fallback.Options{Policy: d.OnStoreFailure, MemoryLimit: d.MemoryLimit - forRefusals, Losses: losses, Registerer: a.metrics})
	a.store = refusals.New(backed, refusals.Options{MemoryLimit: forRefusals, Registerer: a.metrics})
	a.meters, a.fallback = a.redis, backed
	a.onClose(func(ctx context.Context) {
		a.redis.Drain(ctx)
		backed.Close(ctx)
		_ = a.redis.Close() // it reports what is lost
	})
	return nil
}

func redisEndpoint(r *settings.Redis, log *slog.Logger) (endpoint redis.Endpoint, err error) {
	endpoint = redis.Endpoint{
		Addrs: r.Addrs, Unix: r.Network == "unix", Cluster: r.Topology == settings.Cluster, MasterName: r.MasterName, DB: r.DB,
		Username: r.Username.Reveal(), Password: r.Password.Reveal(), PasswordFile: r.PasswordFile,
		SentinelUsername: r.SentinelUsername.Reveal(), SentinelPassword: r.SentinelPassword.Reveal(), SentinelAuthIfAsked: r.SentinelAuthIfAsked,
	}
	if r.TLS != nil {
		if endpoint.TLS, err = r.TLS.Config(log); err != nil {
			return endpoint, fmt.Errorf("TLS for Redis: %w", err)
		}
	}
	return endpoint, nil
}

// domains returns the names of the domains in force. Redis asks before there are any rules.
func (a *app) domains() (names []string) {
	if decisions := a.deciding.Load(); decisions != nil && decisions.LoadState().Rules != nil {
		for _, domain := range decisions.LoadState().Rules.Domains() {
			names = append(names, domain.Name)
		}
	}
	return names
}
