package main

import (
	"net/http"
	"net/http/pprof"

	"github.com/envoy-rls/envoy-rls/internal/decision"
)

type adminParts struct{}

func (a *app) witness() decision.Witness { return nil }

func (a *app) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	return mux
}
