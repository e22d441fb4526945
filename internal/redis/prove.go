package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// accessScript tries each command that counting needs, to no effect, and names the first that is refused.
var accessScript = newScript(`
local key = KEYS[1]
for _, command in ipairs({
  { 'MGET', key }, { 'SET', key, '', 'XX' }, { 'PEXPIRE', key, '1' }, { 'ZADD', key, 'XX', '0', '' },
  { 'ZCOUNT', key, '0', '0' }, { 'ZRANGE', key, '0', '0' }, { 'ZRANGEBYSCORE', key, '0', '0' },
  { 'SETRANGE', key, '0', '' }, { 'ZREM', key, '' }, { 'ZREMRANGEBYSCORE', key, '0', '0' },
}) do
  local reply = redis.pcall((table.unpack or unpack)(command))
  if type(reply) == 'table' and reply.err then
    return { err = reply.err .. ' (' .. command[1] .. ')' }
  end
end
return 1`)

// greet makes the first contact with the primary of some partitions.
func (s *Store) greet(ctx context.Context, served []partition) error {
	if err := s.prove(ctx, homeOf(served)); err != nil {
		return err
	}
	if err := s.beat(ctx, homeOf(served), replicaLease); err != nil {
		return err
	}
	return s.checkJournals(ctx, served, 0)
}

var errMiscounts = errors.New("the script runs there but counts wrongly; it needs Redis 6 or later, or a server that behaves like one")

// prove has a partition's server count with the real script: of two hits on a
// limit of one, the first must pass and the second must not.
func (s *Store) prove(ctx context.Context, p partition) error {
	if err := accessScript.runOnce(ctx, s.client, []string{s.keys.anchor(p)}).Err(); err != nil {
		return err
	}
	hit := limiter.Check{Cost: 1, Limit: limiter.Limit{Requests: 1, Unit: limiter.Second, Charge: limiter.ChargeAdmitted}.WithDefaults(0)}
	_, _ = rand.Read(hit.Key[:]) // never fails
	hit.Key[0] = byte(p)
	b := newBatch()
	b.reset(onePartition.groupOf(hit.Key))
	for range 2 {
		r := newRequest(b.group, 0)
		r.add(0, &hit)
		b.add(r, s.keys)
	}
	var failure error
	s.roundTrip(ctx, []*batch{b}, func(b *batch, reply *reply, err error) {
		if _, migrating := finerGrain(err); err != nil && !migrating {
			failure = fmt.Errorf("running the script that counts: %w", err)
		} else if err == nil {
			b.distribute(reply)
			if first, second := &b.requests[0].results[0], &b.requests[1].results[0]; !first.Admitted || second.Fits || second.Wait == 0 {
				failure = errMiscounts
			}
		}
	})
	if failure == nil && !s.slotted.Load() && !s.oneServer.Load() {
		s.oneServer.Store(s.isOneServer(ctx))
	}
	return failure
}

// markScript sets KEYS[2] for a moment if it has an argument, and returns whether that key is there.
var markScript = newScript(`
if ARGV[1] then
  redis.call('SET', KEYS[2], '', 'PX', '2000')
end
return redis.call('MGET', KEYS[2])[1] and 1 or 0`)

// isOneServer reports whether every script reaches the same data, whatever its
// first key. Behind a proxy that spreads keys over shards, it does not.
func (s *Store) isOneServer(ctx context.Context) bool {
	mark := s.keys.named(0, "mark:"+s.replicaID)
	if markScript.runOnce(ctx, s.client, []string{s.keys.anchor(0), mark}, "set").Err() != nil {
		return false
	}
	calls := make([]scriptCall, partitions)
	for p := range calls {
		calls[p] = markScript.callWith(ctx, []string{s.keys.anchor(partition(p)), mark})
	}
	markScript.run(ctx, s.client, calls)
	if slices.ContainsFunc(calls, func(c scriptCall) bool { return c.Val() != int64(1) }) {
		return false
	}
	// A proxy whose other shards are away for now passes that test, but has nowhere to send a script without keys.
	return s.client.Eval(ctx, "return 1", nil).Err() == nil
}
