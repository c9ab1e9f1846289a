package access

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/policy"
)

// fate says what became of the member that a name in the present policy stands
// for. It returns "" if there is none, or if it still has that name.
func fate(r *roster.Roster, name string) string {
	id, bound := r.Policy().Names[name]
	switch m, member := r.Member(id); {
	case !bound || r.Policy().Awaits(name) || m.Name == name:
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

// ClearPolicy lets members reach each other freely again.
func ClearPolicy(signer authority.Signer) error {
	return signer.Change("policy clear", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if _, lost := r.LostPolicy(key.ID()); r.Policy().Source == "" && !lost {
			return r, nil
		}
		return r.SetPolicy(key, "", nil, time.Now())
	})
}

// Policy returns the policy in force.
func (g *Guard) Policy() api.Policy {
	r := g.current()
	shown := api.Policy{Set: r.Policy().Source != "", Source: r.Policy().Source, Hash: api.PolicyHash(r.Policy().Source)}
	if trouble := g.trouble(); trouble != "" {
		shown.Notes = policy.Problems{{Message: trouble}}
		return shown
	}
	p, _ := policy.Parse(shown.Source)
	if p != nil {
		shown.Rules = p.Outline()
	}
	for name, line := range p.Names() {
		if was := fate(r, name); was != "" {
			shown.Notes = append(shown.Notes, policy.Problem{Line: line, Message: fmt.Sprintf("%q stands for a member that %s", name, was)})
		} else if m, _ := r.ByName(name); r.Policy().Awaits(name) && !r.Awaited(m) {
			shown.Notes = append(shown.Notes, policy.Problem{Line: line, Message: awaitedNote(name)})
		}
	}
	shown.Notes = inLineOrder(shown.Notes)
	return shown
}

// Explain says whether the policy in force allows a flow.
func (g *Guard) Explain(req api.ExplainRequest) (api.Explanation, error) {
	service, err := policy.ParseService(req.Port)
	if err != nil {
		return api.Explanation{}, api.Errorf(api.CodeInvalid, "%s", err)
	}
	r := g.current()
	for _, end := range []string{req.From, req.To} {
		m, _ := r.Find(end)
		if why := r.WhyInactive(m.ID, g.now()); why != nil {
			return api.Explanation{Reason: why.Error()}, nil
		}
	}
	v, err := g.Filter.Rules().Explain(req.From, req.To, service)
	if err != nil {
		for _, name := range []string{req.From, req.To} {
			name = strings.ToLower(strings.TrimSpace(name))
			if _, inUse := r.ByName(name); !inUse && fate(r, name) != "" {
				err = fmt.Errorf("no member is named %q; the one that the policy means by it %s", name, fate(r, name))
				break
			}
		}
		return api.Explanation{}, api.Errorf(api.CodeInvalid, "%s", err)
	}
	e := api.Explanation{Allowed: v.Allowed, Rule: v.Rule, Line: v.Line}
	switch flow := fmt.Sprintf("%s reach %s on %s", req.From, req.To, service); {
	case v.Rule > 0:
		e.Reason = fmt.Sprintf("rule %d, on line %d, lets %s", v.Rule, v.Line, flow)
	case v.Allowed:
		e.Reason = "the session has no policy, which lets " + flow
	default:
		e.Reason = cmp.Or(g.trouble(), staleRule(r, req, service, flow), "no rule lets "+flow)
	}
	return e, nil
}

// staleRule describes the rule that would allow a denied flow, if the names of
// its ends had not passed to other machines since the policy was set.
func staleRule(r *roster.Roster, req api.ExplainRequest, service policy.Service, flow string) string {
	bound, stale := maps.Clone(r.Policy().Names), []string{}
	for _, end := range []string{req.From, req.To} {
		if m, ok := r.Find(end); ok && fate(r, m.Name) != "" {
			bound[m.Name] = m.ID
			stale = append(stale, fmt.Sprintf("%q stands for an earlier member, which %s", m.Name, fate(r, m.Name)))
		}
	}
	if len(stale) == 0 {
		return ""
	}
	p, _ := policy.Parse(r.Policy().Source)
	v, _ := policy.Compile(p, rulebook.Session(r, bound)).Explain(req.From, req.To, service)
	if !v.Allowed {
		return ""
	}
	return fmt.Sprintf("rule %d, on line %d, would let %s, but in the policy %s; "+
		"to mean the present one, run `tunneld policy set` again on the host", v.Rule, v.Line, flow, strings.Join(stale, " and "))
}
