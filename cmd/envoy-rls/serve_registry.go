package main

import (
	"context"

	"github.com/envoy-rls/envoy-rls/internal/decision"
)

type registryParts struct{}

func (a *app) openRegistry(context.Context) error { return nil }

func (a *app) publishEndpoints(context.Context) error { return nil }

func (a *app) capacities() decision.Capacities { return nil }
