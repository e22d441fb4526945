package main

import (
	"context"
	"net"
	"runtime/debug"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
)

// ceilingAddrVariable, when set, makes this program serve the ceiling at that
// address instead, so that the ceiling has a process of its own.
const ceilingAddrVariable = "BENCH_CEILING_ADDR"

// admitAll answers as a limiter would, without deciding anything.
type admitAll struct {
	status *rlsv3.RateLimitResponse_DescriptorStatus
}

func (a admitAll) ShouldRateLimit(_ context.Context, request *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	statuses := make([]*rlsv3.RateLimitResponse_DescriptorStatus, len(request.GetDescriptors()))
	for i := range statuses {
		statuses[i] = a.status
	}
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK, Statuses: statuses}, nil
}

// serveCeiling runs grpc-go, with its standard codec, as fast as its options allow.
func serveCeiling(ctx context.Context, addr string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	debug.SetGCPercent(1600)
	server := grpc.NewServer(
		// A call that finds no idle worker pays for a new goroutine and its stack.
		grpc.NumStreamWorkers(2*usualConns*usualStreams),
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(16<<20),
	)
	rlsv3.RegisterRateLimitServiceServer(server, admitAll{&rlsv3.RateLimitResponse_DescriptorStatus{
		Code:               rlsv3.RateLimitResponse_OK,
		CurrentLimit:       &rlsv3.RateLimitResponse_RateLimit{RequestsPerUnit: 10_000, Unit: rlsv3.RateLimitResponse_RateLimit_MINUTE},
		LimitRemaining:     9_999,
		DurationUntilReset: durationpb.New(time.Minute),
	}})
	context.AfterFunc(ctx, server.Stop)
	return server.Serve(listener)
}
