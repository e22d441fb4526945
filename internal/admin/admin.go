// Package admin is the operator's port: a status page, an API for looking at
// and resetting callers, the rules in force and profiles. It also has the
// client for that API.
package admin

import (
	"net/http"
	"net/http/pprof"

	"github.com/envoy-rls/envoy-rls/internal/decision"
)

// Options configure the admin port.
type Options struct {
	Token     string // demanded of every request for data, unless empty
	Decisions *decision.Service
	Registry  http.Handler // serves /api/registry/, with paths unchanged
}

// NewHandler returns the handler of the whole admin port.
func NewHandler(o Options) http.Handler {
	private := http.NewServeMux()
	private.HandleFunc("GET /rlconfig", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if rules := o.Decisions.LoadState().Rules; rules != nil {
			_ = rules.Dump(w) // the client has gone
		}
	})
	private.HandleFunc("/debug/pprof/", pprof.Index)
	private.HandleFunc("/debug/pprof/profile", pprof.Profile)
	private.HandleFunc("/debug/pprof/trace", pprof.Trace)
	if o.Registry != nil {
		private.Handle("/api/registry/", o.Registry)
	}
	g := &guard{token: o.Token}
	return g.port(g.private(private))
}
