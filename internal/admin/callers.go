package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/envoy-rls/envoy-rls/internal/decision"
	"github.com/envoy-rls/envoy-rls/internal/descriptors"
)

// longestHold keeps a shaped call within the patience of the port and its client.
const longestHold = 20 * time.Second

// maxDescriptors is low because explaining each may read every rule.
const maxDescriptors = 32

var (
	errResetNotTried    = errors.New("nothing was reset: Redis is not answering")
	errResetUnconfirmed = errors.New("the reset was not confirmed by Redis, and may have reached only this replica; repeat it when Redis answers")
)

func (p *port) check(r *http.Request, call Call) (Verdict, error) {
	if len(call.Descriptors) > maxDescriptors {
		return Verdict{}, fmt.Errorf("%w: there are more than %d descriptors", decision.ErrMalformed, maxDescriptors)
	}
	req := decision.Request{Domain: call.Domain}
	for _, d := range call.Descriptors {
		parsed, err := d.parse()
		if err != nil {
			return Verdict{}, err
		}
		if parsed.Cost = 1; call.Cost != nil {
			parsed.Cost = uint64(*call.Cost)
		}
		req.Descriptors = append(req.Descriptors, parsed)
	}
	ctx, cancel := context.WithTimeout(r.Context(), longestHold)
	defer cancel()
	var resp decision.Response
	if err := p.Decisions.Decide(ctx, &req, &resp); err != nil {
		return Verdict{}, err
	}

	v := Verdict{Allowed: !resp.Refused, RefusedBy: resp.RefusedBy, RetryAfter: Seconds(resp.RetryAfter.Seconds()), Held: Seconds(resp.Held.Seconds())}
	for i, s := range resp.Statuses {
		result := Result{Over: s.Over, Match: p.explain(call.Domain, req.Descriptors[i])}
		result.Shadow = p.inShadow(result.Match)
		switch {
		case s.Over:
			result.Budget = new(newBudget(s.Name, s.Limit, 0, s.Reset, 0))
		case s.Limited:
			result.Budget = new(newBudget(s.Name, s.Limit, s.Remaining, 0, s.Reset))
		}
		v.Descriptors = append(v.Descriptors, result)
	}
	return v, nil
}

func (p *port) usage(r *http.Request, c Caller) (Standing, error) {
	d, err := c.parse()
	if err != nil {
		return Standing{}, err
	}
	budgets, err := p.Decisions.Usage(r.Context(), c.Domain, d.Entries, d.Override)
	if err != nil && !errors.Is(err, decision.ErrNotCounted) {
		return Standing{}, err
	}
	return p.standing(budgets, p.explain(c.Domain, d)), nil
}

func (p *port) reset(r *http.Request, c Caller) (Standing, error) {
	// Looking first keeps a reset that is sure to fail from being queued for Redis's return.
	before, err := p.usage(r, c)
	switch {
	case err != nil, len(before.Budgets) == 0:
		return before, err
	case before.Estimate:
		return Standing{}, errResetNotTried
	}
	d, _ := c.parse() // as it did for usage
	budgets, err := p.Decisions.Reset(r.Context(), c.Domain, d.Entries, d.Override)
	after := p.standing(budgets, before.Match)

	log := p.Log.With("domain", c.Domain, "descriptor", masked(p.Decisions.LoadState().Rules, c.Domain, keepEntries(d.Entries)), "by", r.RemoteAddr)
	if err != nil || after.Estimate {
		err = errors.Join(errResetUnconfirmed, err)
		log.Warn("caller reset failed", "cause", err)
		return Standing{}, err
	}
	log.Info("caller reset")
	return after, nil
}

func (p *port) standing(budgets []decision.Budget, match descriptors.Explanation) Standing {
	s := Standing{Budgets: []Budget{}, Shadow: p.inShadow(match), Match: match}
	for _, b := range budgets {
		s.Budgets = append(s.Budgets, newBudget(b.Name, b.Limit, b.Remaining, b.Wait, b.Reset))
		s.Estimate = s.Estimate || !b.Shared
	}
	return s
}

// inShadow reports whether the server or the matched rule is in shadow mode.
func (p *port) inShadow(match descriptors.Explanation) bool {
	return p.ShadowMode || match.Rule != nil && match.Rule.Shadow
}

// explain may be called once a decision has shown that there are rules.
func (p *port) explain(domain string, d decision.Descriptor) descriptors.Explanation {
	rules := p.Decisions.LoadState().Rules
	if d.Override != nil && rules.Domain(domain) != nil {
		return descriptors.Explanation{Outcome: descriptors.Matched, Summary: "the override stands in for the rules", Entry: len(d.Entries)}
	}
	return rules.Explain(domain, d.Entries)
}
