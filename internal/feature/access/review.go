package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/policy"
)

// Who lists those whom the policy in force lets reach a place.
func (g *Guard) Who(req api.WhoRequest) (who api.Reachers, err error) {
	var service policy.Service
	if req.Port != "" {
		service, err = policy.ParseService(req.Port)
	}
	if err == nil {
		who.Grants, err = g.Filter.Rules().Who(req.To, service)
	}
	if err != nil {
		if m, ok := g.current().Find(req.To); ok && g.whyInactive(g.current(), m.ID) != nil {
			err = g.whyInactive(g.current(), m.ID)
		}
		return who, api.Errorf(api.CodeInvalid, "%s", err)
	}
	if trouble := g.trouble(); trouble != "" {
		return who, errors.New(strings.TrimSuffix(trouble, "."))
	}
	who.Grants = append([]policy.Grant{}, who.Grants...)
	return who, nil
}

// DiffPolicy returns the access that a policy would add and take away. It does so even if tests fail.
func DiffPolicy(r *roster.Roster, req api.PolicyRequest) (diff api.PolicyDiff, err error) {
	d := draftPolicy(r, req)
	diff = api.PolicyDiff{Report: d.report, Changes: []policy.Change{}}
	if d.rules == nil {
		return diff, nil
	}
	var present *policy.Policy
	if source := r.Policy().Source; source != "" {
		var problems policy.Problems
		if present, problems = policy.Parse(source); len(problems) > 0 {
			present = new(policy.Policy)
		}
		diff.Isolated = present.Isolates()
	}
	changes, err := policy.Compile(present, rulebook.Session(r, r.Policy().Names)).Diff(d.rules)
	diff.Changes, diff.Isolates = append(diff.Changes, changes...), d.policy.Isolates()
	approvals := d.record().Approvals
	for _, m := range r.Routers() {
		now, then := r.Routes(m), approvals.Routes(m)
		diff.Routes = slices.Concat(diff.Routes, routeChanges(m, then, now, true), routeChanges(m, now, then, false))
	}
	return diff, err
}

// routeChanges lists those of routes that are not among others.
func routeChanges(m roster.Member, routes, others roster.Routes, added bool) (changes []api.RouteChange) {
	if routes.Exit && !others.Exit {
		changes = append(changes, api.RouteChange{Added: added, Via: m.Name, Route: api.Destination{Exit: true}})
	}
	for _, p := range routes.Prefixes {
		if !slices.Contains(others.Prefixes, p) {
			changes = append(changes, api.RouteChange{Added: added, Via: m.Name, Route: api.Destination{Network: p}})
		}
	}
	return changes
}

// Check runs the policy's tests on the members as they are now.
func (g *Guard) Check(context.Context) (findings []doctor.Finding) {
	const mostShown = 10
	failing := new(rulebook.Tests).Failing(g.current())
	for i, problem := range failing {
		text := fmt.Sprintf("In the policy, on %s.", problem)
		if i == mostShown {
			text = fmt.Sprintf("At least %d more of the policy's tests fail.", len(failing)-i)
		} else if i > mostShown {
			break
		}
		findings = append(findings, doctor.Finding{
			Topic: doctor.TopicPolicy, Verdict: doctor.VerdictWarn, Text: text,
			Fix: "On an admin, put the tags or groups right, or mend the policy and run `tunneld policy set`.",
		})
	}
	return findings
}
