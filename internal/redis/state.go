package redis

import (
	"math"

	"github.com/envoy-rls/envoy-rls/internal/limiter"
)

// decodeState reads a counter as the script found it, in the formats of
// lua/window.lua, lua/bucket.lua and lua/log.lua.
func decodeState(a limiter.Algorithm, state string) (limiter.Usage, error) {
	var u limiter.Usage
	r := stateReader{rest: state}
	switch a {
	case limiter.TokenBucket, limiter.LeakyBucket:
		u.Bucket = limiter.BucketUsage{At: limiter.Instant(r.uint(7)), Until: limiter.Instant(r.uint(7)), Level: r.float()}
		if r.rest != "" {
			u.Bucket.Owed = r.float()
		}
	case limiter.SlidingLog:
		u.Log, u.Window.Owed = r.log()
	default:
		u.Window.Admitted = r.tally()
		if r.rest != "" {
			u.Window.Owed = r.tally()
		}
	}
	if r.short || r.rest != "" {
		return limiter.Usage{}, errBadReply
	}
	return u, nil
}

// A stateReader reads little-endian numbers, and zeros past the end.
type stateReader struct {
	rest  string
	short bool
}

func (r *stateReader) uint(size int) uint64 {
	if len(r.rest) < size {
		r.rest, r.short = "", true
		return 0
	}
	var word [8]byte
	r.rest = r.rest[copy(word[:size], r.rest):]
	return le.Uint64(word[:])
}

func (r *stateReader) float() float64 { return math.Float64frombits(r.uint(8)) }

func (r *stateReader) span() limiter.Span {
	return limiter.Span{Hits: uint32(r.uint(4)), Last: uint32(r.uint(4)), First: uint32(r.uint(4))}
}

func (r *stateReader) tally() limiter.Tally {
	return limiter.Tally{Start: limiter.Instant(r.uint(4)) * 1e6, Current: r.span(), Previous: r.span()}
}

// log reads an abridged log: hits of the entries that were left out count as
// those of the next entry, so usage is never understated.
func (r *stateReader) log() (log limiter.LogUsage, owed limiter.Tally) {
	base, kept, total, at := r.float(), r.float(), r.float(), r.float()
	log = limiter.LogUsage{Base: base, Newest: limiter.LogEntry{At: limiter.Instant(at), Total: total}}
	if r.uint(1) > 0 {
		owed = r.tally()
	}
	for r.rest != "" {
		at, _, to := r.float(), r.float(), r.float()
		if e := (limiter.LogEntry{At: limiter.Instant(at), Total: min(to, kept)}); e.At < log.Newest.At && e.Total > log.Base {
			log.Older = append(log.Older, e)
		}
	}
	return log, owed
}
