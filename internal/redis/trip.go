package redis

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
	"github.com/envoy-rls/envoy-rls/internal/store"
)

// roundTrip sends the batches together, and passes each to done with its reply
// or its error. It returns how long Redis took.
func (s *Store) roundTrip(ctx context.Context, batches []*batch, done func(*batch, *reply, error)) time.Duration {
	start, asked := time.Now(), s.clock.Read()
	calls, sinceFormat1 := make([]scriptCall, len(batches)), s.replicas.sinceFormat1(start)
	for i, b := range batches {
		// While a slot migrates, a script with a second key would be refused.
		if b.ticket.receipt == nil && b.group.grain != oneKey {
			b.ticket = s.journals[b.group.partition].open(start)
		}
		keys, args := b.args(s.keys, s.clock.At(asked), sinceFormat1)
		calls[i] = s.decide.call(ctx, keys, args)
	}
	s.decide.run(ctx, s.client, calls)
	end, answered := time.Now(), s.clock.Read()

	for i, b := range batches {
		reply, err := b.readReply(calls[i])
		switch {
		case err == nil:
			if !b.ticket.cancel {
				s.clock.Observe(reply.ran, asked, answered)
			}
			if reply.unreadable > 0 {
				s.metrics.unreadable.Add(float64(reply.unreadable))
				s.log.Warn("counters in Redis could not be read, and start afresh", "counters", reply.unreadable)
			}
			b.ticket.close(&reply, end)
		case b.ticket.cancel:
		case !mayHaveRun(err):
			b.ticket.release()
		default:
			s.leaveOpen(b, s.clock.At(asked))
		}
		done(b, &reply, err)
	}
	return end.Sub(start)
}

// leaveOpen notes a batch that may have run.
func (s *Store) leaveOpen(b *batch, sent limiter.Instant) {
	var checks []limiter.Check
	for _, r := range b.requests {
		checks = append(checks, r.checks...)
	}
	if b.ticket.receipt == nil {
		s.backlog.losses.Report(store.Unconfirmed, hitsOf(checks))
		return
	}
	b.ticket.leaveOpen(checks, sent)
}

// finish gives a batch's requests their results, or the error.
func (s *Store) finish(b *batch, reply *reply, err error) {
	if err == nil {
		b.distribute(reply)
	}
	for _, r := range b.requests {
		switch {
		case r.finish(err):
		case err == nil:
			s.settle(r.checks, r.results)
		case !mayHaveRun(err):
			s.settle(r.checks, nil)
		}
	}
}

// inspectionInterval is the most time between two looks at the INFO behind each
// partition. Behind a proxy each may be on another server.
const inspectionInterval = 15 * time.Second

// checkAllJournals checks every partition, however lately it was used. A primary
// that fails does not hold up the others.
func (s *Store) checkAllJournals(ctx context.Context) error {
	var checks errgroup.Group
	for name, sh := range s.routes.shards() {
		checks.Go(func() error {
			if !sh.breaker.up() {
				return fmt.Errorf("%w at %s", errDown, name)
			}
			if err := s.checkJournals(ctx, *sh.served.Load(), 0); err != nil {
				return fmt.Errorf("%w at %s: %w", errDown, name, err)
			}
			return nil
		})
	}
	return checks.Wait()
}

// checkJournals asks what became of the partitions' unanswered scripts. It also sends
// an empty script to each that has been idle for so long, to notice a loss of data.
func (s *Store) checkJournals(ctx context.Context, served []partition, idleFor time.Duration) (failure error) {
	var batches []*batch
	asked := map[*batch]unanswered{}
	now, grain := time.Now(), s.grain()
	for n, p := range served {
		j := &s.journals[p]
		for _, script := range j.takeUnanswered(now) {
			b := &batch{group: group{grain: onePartition, partition: p}, ticket: script.ticket}
			batches, asked[b] = append(batches, b), script
		}
		idle, uninspected := j.age(now)
		inspect := n == 0 || uninspected > inspectionInterval
		if (grain != anyKeys || p == 0) && (inspect || idleFor == 0 || idle > idleFor) {
			b := &batch{group: group{grain: onePartition, partition: p}, ticket: j.open(now)}
			b.ticket.inspect = inspect
			batches = append(batches, b)
		}
	}
	if len(batches) == 0 {
		return nil
	}
	s.roundTrip(ctx, batches, func(b *batch, reply *reply, err error) {
		script, wasAsked := asked[b]
		if wasAsked {
			defer script.ticket.journal.asking.Add(-1)
		}
		if _, migrating := finerGrain(err); err != nil && !migrating {
			failure = err
		}
		switch {
		case !wasAsked:
		case err != nil:
			b.ticket.leaveOpen(script.checks, script.sent)
		case reply.cancelled:
			s.settle(script.checks, nil)
			s.doubts.noteCancelled(script.checks, script.sent)
		default:
			s.settle(script.checks, resultsOf(script.checks, reply))
		}
	})
	s.reportEvictions(now)
	return failure
}

// resultsOf returns as much of the results of checks as their receipt tells.
func resultsOf(checks []limiter.Check, receipt *reply) []limiter.Result {
	results := make([]limiter.Result, len(checks))
	for i := range checks {
		if hasVerdict(&checks[i]) {
			results[i] = limiter.Result{Verdict: receipt.verdicts.next(), At: receipt.ran}
		}
	}
	return results
}
