package server

import (
	"context"
	"time"

	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/tap"
)

// Envoy resets a call that times out. A server that has fallen behind reads the
// message and the reset together, and grpc-go then gives the handler one or the
// other at random. But the message may report the cost of work already done,
// which must be recorded whether or not anyone waits for the answer. So the
// transport is given a context that hides the reset while the message is read.

// lingerTime is how long a handler looks for its message despite a reset.
const lingerTime = 100 * time.Millisecond

// lingering is a stream's context, with a Done that only giveUp closes.
type lingering struct {
	context.Context
	done   chan struct{}
	prompt prompt
}

// prompt is a context derived from a lingering one, with the stream's own Done again.
type prompt struct {
	context.Context
	stream context.Context
}

type lingeringKey struct{}

func (l *lingering) Done() <-chan struct{} { return l.done }
func (p *prompt) Done() <-chan struct{}    { return p.stream.Done() }

func (l *lingering) Value(key any) any {
	if key == (lingeringKey{}) {
		return l
	}
	return l.Context.Value(key)
}

// giveUp stops hiding the end of the stream, for a message that is slow or will never come.
func (l *lingering) giveUp() {
	context.AfterFunc(l.Context, func() { close(l.done) })
}

// lingerAfterReset is the [tap.ServerInHandle] that prepares for [receiveDespiteReset].
func lingerAfterReset(ctx context.Context, info *tap.Info) (context.Context, error) {
	if info.FullMethodName != rlspb.RateLimitService_ShouldRateLimit_FullMethodName {
		return ctx, nil
	}
	return &lingering{Context: ctx, done: make(chan struct{})}, nil
}

// receiveDespiteReset receives the message of a rate limit call, and returns
// the context in which to decide it.
func receiveDespiteReset(stream grpc.ServerStream, c *call) (context.Context, error) {
	ctx := stream.Context()
	l := ctx.Value(lingeringKey{}).(*lingering)
	timer := time.AfterFunc(lingerTime, l.giveUp)
	err := stream.RecvMsg(c)
	timer.Stop()
	l.prompt = prompt{Context: ctx, stream: l.Context}
	return &l.prompt, err
}
