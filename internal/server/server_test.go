package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	rlspb "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/envoy-rls/envoy-rls/internal/decision"
	"github.com/envoy-rls/envoy-rls/internal/testbed"
)

func TestEveryHealthCheckFollowsTheState(t *testing.T) {
	f := start(t, Options{})
	want := func(state string, code int) {
		t.Helper()
		for _, name := range []string{"", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService", "envoy.service.auth.v3.Authorization"} {
			resp, err := healthpb.NewHealthClient(f.conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: name})
			must(t, err)
			equal(t, resp.GetStatus().String(), state)
		}
		equal(t, fetch(t, f.url+"/healthcheck", "").code, code)
	}
	want("SERVING", http.StatusOK)
	f.SetReady(false)
	want("NOT_SERVING", http.StatusInternalServerError)
	f.SetReady(true)
	want("SERVING", http.StatusOK)
	f.FailHealth()
	f.SetReady(true)
	want("NOT_SERVING", http.StatusInternalServerError)
	equal(t, f.ask(request("user=a")).GetOverallCode(), rlspb.RateLimitResponse_OK)
}

// describe fetches a service's files by reflection, and leaves the stream open.
func (f *fixture) describe(service string) *descriptorpb.FileDescriptorSet {
	stream, err := reflectionpb.NewServerReflectionClient(f.conn).ServerReflectionInfo(f.t.Context())
	must(f.t, err)
	must(f.t, stream.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service},
	}))
	resp, err := stream.Recv()
	must(f.t, err)
	set := new(descriptorpb.FileDescriptorSet)
	for _, b := range resp.GetFileDescriptorResponse().GetFileDescriptorProto() {
		file := new(descriptorpb.FileDescriptorProto)
		must(f.t, proto.Unmarshal(b, file))
		set.File = append(set.File, file)
	}
	return set
}

func TestReflectionDescribesEveryServiceCompletely(t *testing.T) {
	f := start(t, Options{})
	for service := range f.grpc.GetServiceInfo() {
		files, err := protodesc.NewFiles(f.describe(service))
		must(t, err)
		if files.NumFiles() == 0 {
			t.Errorf("no files for %s", service)
		}
	}
}

func TestOpenStreamsDoNotHoldUpShutdown(t *testing.T) {
	f := start(t, Options{})
	f.describe("grpc.health.v1.Health")
	watch, err := healthpb.NewHealthClient(f.conn).Watch(t.Context(), new(healthpb.HealthCheckRequest))
	must(t, err)
	_, err = watch.Recv()
	must(t, err)
	f.FailHealth()
	resp, err := watch.Recv()
	must(t, err)
	equal(t, resp.GetStatus(), healthpb.HealthCheckResponse_NOT_SERVING)

	must(t, f.Shutdown(t.Context()))
	_, err = watch.Recv()
	wantStatus(t, err, codes.Unavailable, "shutting down")
}

// A gate holds calls until it is opened or they are cancelled.
type gate struct {
	arrived sync.WaitGroup
	open    chan struct{}
}

func newGate(calls int) *gate {
	g := &gate{open: make(chan struct{})}
	g.arrived.Add(calls)
	return g
}

func (g *gate) Decide(ctx context.Context, _ *decision.Request, _ *decision.Response) error {
	g.arrived.Done()
	select {
	case <-g.open:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestShutdownClosesConnectionsWhenTimeIsUp(t *testing.T) {
	g := newGate(2)
	f := start(t, Options{Decider: g, JSON: true})
	failed := make(chan error, 2)
	go func() {
		_, err := f.rls.ShouldRateLimit(t.Context(), request("user=a"))
		failed <- err
	}()
	go func() {
		resp, err := http.Post(f.url+"/json", "application/json", strings.NewReader(userJSON))
		if err == nil {
			resp.Body.Close()
		}
		failed <- err
	}()
	g.arrived.Wait()

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := f.Shutdown(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Shutdown = %v, want the context's error", err)
	}
	for range cap(failed) {
		if <-failed == nil {
			t.Error("a held call was answered")
		}
	}
}

func TestServeReportsAFailedListener(t *testing.T) {
	closed := listen(t)
	closed.Close()
	if err := unserved(t, Options{}).Serve(listen(t), closed); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve = %v, want the listener's error", err)
	}
}

func TestTLS(t *testing.T) {
	ca := testbed.NewCA(t)
	f := start(t, Options{TLS: ca.ClientTLS(ca.Issue())})
	conn, err := grpc.NewClient(f.grpcAddr, grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientTLS())))
	must(t, err)
	defer conn.Close()
	_, err = rlspb.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), request("user=a"))
	must(t, err)
	_, err = f.rls.ShouldRateLimit(t.Context(), request("user=a"))
	wantStatus(t, err, codes.Unavailable, "")
}

func TestAPanicInAnAddedServiceFailsOnlyItsCall(t *testing.T) {
	s := unserved(t, Options{})
	_, err := s.guardUnary(t.Context(), nil, nil, func(context.Context, any) (any, error) { panic("bug") })
	wantStatus(t, err, codes.Internal, "")
	err = s.guardStream(nil, nil, nil, func(any, grpc.ServerStream) error { panic(io.EOF) })
	wantStatus(t, err, codes.Internal, "")
}

func TestListenUnixReplacesOnlyAStaleSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // A socket's path has to be short.
	refused := func(path, cause string) {
		t.Helper()
		if _, err := ListenUnix(t.Context(), path); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("ListenUnix(%q) = %v, want an error with %q", path, err, cause)
		}
	}
	live, err := ListenUnix(t.Context(), "rls.sock")
	must(t, err)
	refused("rls.sock", "another process")

	live.(*net.UnixListener).SetUnlinkOnClose(false)
	must(t, live.Close())
	again, err := ListenUnix(t.Context(), "rls.sock")
	must(t, err)
	must(t, again.Close())

	must(t, os.WriteFile("notes", []byte("keep"), 0o600))
	refused("notes", "not a socket")
	refused(filepath.Join("absent", "rls.sock"), "no such file")
}
