package main

import (
	"net/http"

	"github.com/envoy-rls/envoy-rls/internal/admin"
	"github.com/envoy-rls/envoy-rls/internal/decision"
)

type adminParts struct{}

func (a *app) witness() decision.Witness { return nil }

func (a *app) adminHandler() http.Handler {
	return admin.NewHandler(admin.Options{Token: a.settings.Admin.Token.Reveal(), Decisions: a.decisions})
}
