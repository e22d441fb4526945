package redis

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// An unsentError is a reason why a request never left the process.
type unsentError string

func (e unsentError) Error() string { return string(e) }

const (
	errDown          unsentError = "redis is unavailable"
	errQueueFull     unsentError = "too many calls are waiting for redis"
	errNotSentInTime unsentError = "the call's deadline came before its turn at redis"
)

var errNoAnswerInTime = errors.New("redis did not answer in time")

// replied reports whether err is a reply from Redis with one of the codes.
// Redis 6 wraps the errors that a script meets, so the code may come later in it.
func replied(err error, codes ...string) bool {
	reply, ok := errors.AsType[goredis.Error](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool {
		return strings.HasPrefix(reply.Error(), code+" ") || strings.Contains(reply.Error(), " -"+code+" ")
	})
}

// passing reports whether Redis refused a command, before it wrote anything,
// because of a state that ends without a change to our settings.
func passing(err error) bool {
	return replied(err, "LOADING", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "BUSY", "READONLY", "OOM",
		"MISCONF", "NOREPLICAS", "MOVED", "ASK", "ERR max number of clients")
}

// fateAfter says whether a script call that failed may have been counted.
func fateAfter(err error) limiter.Fate {
	_, unsent := errors.AsType[unsentError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	unrouted := errors.Is(err, goredis.ErrClusterTopologyUnhealthy) || errors.Is(err, goredis.ErrPoolTimeout)
	if unsent || unrouted || isOp && op.Op == "dial" || passing(err) ||
		replied(err, "NOSCRIPT", "NOAUTH", "WRONGPASS", "CROSSSLOT") {
		return limiter.NotSent
	}
	return limiter.Lost
}

// finerGrain returns the grain at which Redis would take the keys that it
// refused to have in one script.
func finerGrain(err error) (grain, bool) {
	switch {
	case err == nil:
	case replied(err, "CROSSSLOT"):
		return onePartition, true
	case replied(err, "TRYAGAIN"):
		return oneKey, true
	}
	return anyKeys, false
}

// misconfigured reports whether waiting cannot cure the error: the other side
// is there, and refuses us or fails verification.
func misconfigured(err error) bool {
	_, isReply := errors.AsType[goredis.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, isOp := errors.AsType[*net.OpError](err)
	return isReply && !passing(err) || untrusted || notTLS || isOp && op.Op == "remote error"
}
