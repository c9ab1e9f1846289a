package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/policy"
)

// CheckPolicy judges a policy as setting it would. With a nil roster it checks
// only the syntax.
func CheckPolicy(r *roster.Roster, source string) api.PolicyReport {
	report, _ := checkPolicy(r, source)
	return report
}

// checkPolicy binds each name to the member that has it now. The roster lets a
// name that the policy mentions, or that a removed member had, pass to another
// machine only by the host's own invite or rename.
func checkPolicy(r *roster.Roster, source string) (report api.PolicyReport, names []string) {
	p, problems := policy.Parse(source)
	report = api.PolicyReport{Errors: problems, SyntaxOnly: r == nil}
	report.Rules, report.Tests = p.Size()
	if r == nil {
		return report, nil
	}
	bound := map[string]identity.ID{}
	for name, line := range p.Names() {
		m, ok := r.ByName(name)
		if !ok {
			continue
		}
		bound[name] = m.ID
		if was := fate(r, name); was != "" {
			report.Warnings = append(report.Warnings, policy.Problem{Line: line,
				Message: fmt.Sprintf("%q comes to mean another machine, %s; the one that it meant %s", name, m.IPv4, was)})
		}
	}
	rules := policy.Compile(p, policySession(r, bound))
	gone := func(name string) string {
		if was := fate(r, name); was != "" {
			return "; the member that had this name " + was
		}
		return ""
	}
	if len(problems) > 0 {
		report.Errors = inLineOrder(append(problems, rules.CheckNames(gone)...))
	} else if report.Errors = rules.CheckNames(gone); len(report.Errors) == 0 {
		report.Errors = rules.RunTests()
	}
	report.Warnings = inLineOrder(append(report.Warnings, rules.Warnings()...))
	return report, slices.Collect(maps.Keys(bound))
}

// fate says what became of the member that a name in the present policy stands
// for. It returns "" if there is none, or if it still has that name.
func fate(r *roster.Roster, name string) string {
	id, bound := r.Policy().Names[name]
	switch m, member := r.Member(id); {
	case !bound || m.Name == name:
		return ""
	case member:
		return fmt.Sprintf("is now named %q", m.Name)
	}
	return "was removed"
}

func inLineOrder(problems policy.Problems) policy.Problems {
	slices.SortFunc(problems, func(a, b policy.Problem) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Message, b.Message)) })
	return problems[:min(len(problems), policy.MaxProblems)]
}

// SetPolicy replaces the session's policy, unless the report has errors.
func (n *Node) SetPolicy(source string) (report api.PolicyReport, err error) {
	err = n.changePolicy(func(r *roster.Roster) (*roster.Roster, error) {
		var names []string
		if report, names = checkPolicy(r, source); len(report.Errors) > 0 {
			return r, nil
		}
		// An empty file allows nothing, but to the roster it would be no policy.
		return r.SetPolicy(n.key, cmp.Or(source, "\n"), names, time.Now())
	})
	return report, err
}

// ClearPolicy lets members reach each other freely again.
func (n *Node) ClearPolicy() error {
	return n.changePolicy(func(r *roster.Roster) (*roster.Roster, error) {
		if r.Policy().Source == "" {
			return r, nil
		}
		return r.SetPolicy(n.key, "", nil, time.Now())
	})
}

func (n *Node) changePolicy(edit func(*roster.Roster) (*roster.Roster, error)) error {
	if !n.hosting() {
		return errors.New("only the session's host can change the policy; run the command on " + n.ledger.current().Host().Name)
	}
	return n.ledger.change(edit)
}

// Policy returns the policy in force.
func (n *Node) Policy() api.Policy {
	r := n.ledger.current()
	shown := api.Policy{Set: r.Policy().Source != "", Source: r.Policy().Source}
	if trouble := n.guard.trouble(); trouble != "" {
		shown.Notes = policy.Problems{{Message: trouble}}
		return shown
	}
	p, _ := policy.Parse(shown.Source)
	for name, line := range p.Names() {
		if was := fate(r, name); was != "" {
			shown.Notes = append(shown.Notes, policy.Problem{Line: line, Message: fmt.Sprintf("%q stands for a member that %s", name, was)})
		}
	}
	shown.Notes = inLineOrder(shown.Notes)
	return shown
}

// Explain says whether the policy in force allows a flow.
func (n *Node) Explain(req api.ExplainRequest) (api.Explanation, error) {
	service, err := policy.ParseService(req.Port)
	if err != nil {
		return api.Explanation{}, api.Errorf(api.CodeInvalid, "%s", err)
	}
	v, err := n.guard.filter.Rules().Explain(req.From, req.To, service)
	if err != nil {
		return api.Explanation{}, api.Errorf(api.CodeInvalid, "%s", err)
	}
	e := api.Explanation{Allowed: v.Allowed, Rule: v.Rule, Line: v.Line}
	switch flow := fmt.Sprintf("%s reach %s on %s", req.From, req.To, service); {
	case v.Rule > 0:
		e.Reason = fmt.Sprintf("rule %d, on line %d, lets %s", v.Rule, v.Line, flow)
	case v.Allowed:
		e.Reason = "the session has no policy, which lets " + flow
	default:
		e.Reason = cmp.Or(n.guard.trouble(), "no rule lets "+flow)
	}
	return e, nil
}
