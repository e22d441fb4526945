package redis

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"golang.org/x/sync/errgroup"
)

// An Endpoint says where Redis is and how to get in.
type Endpoint struct {
	// Addrs holds one server (host:port, or the path of a Unix socket), some
	// nodes of a Cluster, or the Sentinels.
	Addrs      []string
	Unix       bool
	Cluster    bool
	MasterName string // makes Addrs Sentinels
	DB         int

	Username, Password                 string
	PasswordFile                       string // read for each new connection, in place of Password
	SentinelUsername, SentinelPassword string
	TLS                                *tls.Config
}

// String names the endpoint, without credentials.
func (e Endpoint) String() string { return cmp.Or(e.MasterName, strings.Join(e.Addrs, ",")) }

func (e Endpoint) credentials(context.Context) (username, password string, err error) {
	if e.PasswordFile == "" {
		return e.Username, e.Password, nil
	}
	text, err := os.ReadFile(e.PasswordFile)
	if err != nil {
		return "", "", unsentError("reading the Redis password: " + err.Error())
	}
	return e.Username, strings.TrimRight(string(text), "\r\n"), nil
}

// clientOptions turns off every wait and retry of go-redis that a call cannot afford.
func (e Endpoint) clientOptions(ioTimeout time.Duration) *goredis.UniversalOptions {
	return &goredis.UniversalOptions{
		Addrs: e.Addrs, IsClusterMode: e.Cluster, MasterName: e.MasterName, DB: e.DB, TLSConfig: e.TLS,
		CredentialsProviderContext: e.credentials,
		SentinelUsername:           e.SentinelUsername,
		SentinelPassword:           e.SentinelPassword,

		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},

		MaxRetries: -1, MinRetryBackoff: -1, MaxRetryBackoff: -1, DialerRetries: 1,
		DialTimeout: 2 * ioTimeout, ReadTimeout: ioTimeout, WriteTimeout: ioTimeout, PoolTimeout: ioTimeout,
	}
}

func (e Endpoint) newClient(ioTimeout time.Duration) goredis.UniversalClient {
	o := e.clientOptions(ioTimeout)
	if e.Unix {
		simple := o.Simple()
		simple.Network = "unix"
		return goredis.NewClient(simple)
	}
	client := goredis.NewUniversalClient(o)
	if cluster, ok := client.(*goredis.ClusterClient); ok {
		cluster.OnNewNode(func(node *goredis.Client) { node.AddHook(freshAttempts{}) })
	}
	return client
}

// A setupError is a fault in the settings, which waiting cannot cure.
type setupError struct{ error }

func blame(hop string, err error) error {
	if misconfigured(err) {
		return setupError{fmt.Errorf("%s: %w", hop, err)}
	}
	return err
}

// checkSentinels asks each Sentinel for the primary, since go-redis reports a
// Sentinel that refuses us as unreachable.
func (e Endpoint) checkSentinels(ctx context.Context, ioTimeout time.Duration) error {
	var failure error
	for _, addr := range e.Addrs {
		hop := Endpoint{Addrs: []string{addr}, Username: e.SentinelUsername, Password: e.SentinelPassword, TLS: e.TLS}
		sentinel := goredis.NewSentinelClient(hop.clientOptions(ioTimeout).Simple())
		err := sentinel.GetMasterAddrByName(ctx, e.MasterName).Err()
		_ = sentinel.Close()
		if err == nil {
			return nil
		}
		if errors.Is(err, goredis.Nil) {
			err = setupError{fmt.Errorf("redis sentinel %s: it watches no primary named %q", addr, e.MasterName)}
		} else {
			err = blame("redis sentinel "+addr, err)
		}
		if _, known := errors.AsType[setupError](failure); !known {
			failure = err
		}
	}
	return failure
}

// accessScript tries each command that counting needs, to no effect. Without it a
// user who lacks one would pass every probe and fail every call.
var accessScript = newScript(`
local key = KEYS[1]
for _, command in ipairs({
  { 'MGET', key }, { 'SET', key, '', 'XX' }, { 'PEXPIRE', key, 1 }, { 'ZADD', key, 'XX', 0, '' },
  { 'ZCARD', key }, { 'ZCOUNT', key, 0, 0 }, { 'ZRANGE', key, 0, 0 }, { 'ZRANGEBYSCORE', key, 0, 0 },
  { 'SETRANGE', key, 0, '' }, { 'ZREM', key, '' }, { 'ZREMRANGEBYSCORE', key, 0, 0 }, { 'TIME' },
}) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    return { err = reply.err .. ' (' .. command[1] .. ')' }
  end
end
return 1`)

// survey makes the first contact, and returns the primaries that it found.
func (s *Store) survey(ctx context.Context, e Endpoint, ioTimeout time.Duration) (primaries, error) {
	found, hop := onePrimary(e.String()), "redis "+e.String()
	if _, _, err := e.credentials(ctx); err != nil {
		return found, setupError{err}
	}
	if cluster, ok := s.client.(*goredis.ClusterClient); ok {
		located, err := s.locate(ctx, cluster)
		if err != nil {
			return located, blame("redis cluster "+e.String(), err)
		}
		return located, s.checkNodes(ctx, located)
	}
	if e.MasterName != "" {
		if err := e.checkSentinels(ctx, ioTimeout); err != nil {
			return found, err
		}
		hop = fmt.Sprintf("redis primary %q (the Sentinels let us in)", e.MasterName)
	}

	// A Cluster node redirects some partition; a proxy in front of shards does not.
	calls := make([]scriptCall, partitions)
	for p := range calls {
		calls[p] = accessScript.callWith(ctx, []string{s.keys.named(partition(p), "")})
	}
	accessScript.run(ctx, s.client, calls)
	for _, c := range calls {
		if replied(c.Err(), "MOVED") {
			return found, setupError{fmt.Errorf("%s: it is a node of a Redis Cluster; set REDIS_TYPE=cluster", hop)}
		}
	}
	if err := calls[0].Err(); err != nil {
		return found, blame(hop, err)
	}
	return found, blame(hop, s.beat(ctx, 0, replicaLease))
}

// checkNodes tries each primary of a Cluster, since each has users of its own.
// A node's absence is for its breaker to find.
func (s *Store) checkNodes(ctx context.Context, located primaries) error {
	var nodes errgroup.Group
	for p, name := range located {
		if name == offline || slices.Index(located[:], name) < p {
			continue
		}
		nodes.Go(func() error {
			err := accessScript.runOnce(ctx, s.client, []string{s.keys.named(partition(p), "")}).Err()
			if err == nil {
				err = s.beat(ctx, partition(p), replicaLease)
			}
			if misconfigured(err) {
				return blame("redis cluster node "+name, err)
			}
			return nil
		})
	}
	return nodes.Wait()
}

// LogClientTo sends what go-redis says, which repeats at every failed dial, to
// the debug level of log. It applies to the whole process.
func LogClientTo(log *slog.Logger) { goredis.SetLogger(clientLog{log}) }

type clientLog struct{ *slog.Logger }

func (l clientLog) Printf(ctx context.Context, format string, v ...any) {
	l.DebugContext(ctx, "go-redis", "said", fmt.Sprintf(format, v...))
}
