package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/envoy-rls/envoy-rls/internal/descriptors"
	"github.com/envoy-rls/envoy-rls/internal/settings"
)

func ruleOptions(s settings.Rules) descriptors.Options {
	return descriptors.Options{MergeDomains: s.MergeDomains, DefaultAlgorithm: s.DefaultAlgorithm, DefaultCharge: s.DefaultCharge}
}

// followRules keeps the rules current. It returns once rule files have loaded.
func (a *app) followRules(context.Context) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	a.fronts.SetReady(!a.settings.Rules.NeededForHealth)

	loaded := make(chan struct{})
	done := sync.OnceFunc(func() { close(loaded) })
	a.tasks.Go(func() error {
		err := descriptors.Watch(a.running, a.settings.Rules.Path, ruleOptions(a.settings.Rules), hangups, func(rules *descriptors.Rules, err error) {
			a.applyRules(rules, err)
			done()
		})
		if err != nil {
			return fmt.Errorf("the rules do not load:\n%w", err)
		}
		return nil
	})
	select {
	case <-loaded:
		return nil
	case <-a.running.Done():
		return context.Cause(a.running)
	}
}

func (a *app) applyRules(rules *descriptors.Rules, err error) {
	if err != nil {
		a.decisions.RejectRules(err)
		return
	}
	a.decisions.SetRules(rules)
	a.fronts.SetReady(!a.settings.Rules.NeededForHealth || len(rules.Domains()) > 0)
}
