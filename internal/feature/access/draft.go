package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/policy"
)

// CheckPolicy judges a policy as setting it would. With a nil roster it checks
// only the syntax.
func CheckPolicy(r *roster.Roster, req api.PolicyRequest) api.PolicyReport {
	return draftPolicy(r, req).report
}

// A draft is a policy as it would be if it were set now.
type draft struct {
	source string
	policy *policy.Policy
	names  map[string]identity.ID // as in [roster.Policy]
	rules  *policy.Rules          // nil if there are errors other than failing tests
	report api.PolicyReport
}

func draftPolicy(r *roster.Roster, req api.PolicyRequest) draft {
	// An empty file allows nothing, but to the roster it would be no policy.
	d := draft{source: cmp.Or(req.Source, "\n"), names: map[string]identity.ID{}}
	d.policy, d.report.Errors = policy.Parse(d.source)
	d.report.Rules, d.report.Tests = d.policy.Size()
	if d.report.SyntaxOnly = r == nil; r == nil {
		return d
	}
	for name, line := range d.policy.Names() {
		if warning := d.bind(r, name, req.AllowMissing); warning != "" {
			d.report.Warnings = append(d.report.Warnings, policy.Problem{Line: line, Message: warning})
		}
	}
	rules := policy.Compile(d.policy, rulebook.Under(r, d.record()))
	d.report.Errors = inLineOrder(append(d.report.Errors, rules.CheckNames(func(name string) string {
		if was := fate(r, name); was != "" {
			return "; the member that had this name " + was
		}
		return ""
	})...))
	if len(d.report.Errors) == 0 {
		d.rules, d.report.Errors = rules, rules.RunTests()
		d.report.Unchanged = d.inForce(r)
	}
	d.report.Warnings = inLineOrder(append(d.report.Warnings, rules.Warnings()...))
	if novelty, ok := rules.Novelty(); ok && r.Level() == roster.Level1 {
		d.report.NeedsLevel2 = novelty.String()
	}
	return d
}

// record returns what the roster would keep.
func (d *draft) record() roster.Policy {
	p := roster.Policy{Source: d.source, Names: d.names, Approvals: roster.Approvals{}}
	for tag, a := range d.policy.Approvals() {
		p.Approvals[tag] = roster.Routes{Prefixes: a.Networks, Exit: a.Exit}
	}
	return p
}

// bind gives a name to the member that has it now, and returns any warning. The roster lets a
// name that the policy mentions, or that a removed member had, pass to another
// machine only by an admin's own invite or rename.
func (d *draft) bind(r *roster.Roster, name string, allowMissing bool) (warning string) {
	m, inUse := r.ByName(name)
	awaited, was := r.Policy().Awaits(name), fate(r, name)
	switch {
	case inUse && awaited && !r.Awaited(m):
		d.names[name] = identity.ID{}
		return fmt.Sprintf("%q does not stand for %s, which chose that name itself; if it should, rename it, and then back", name, m.IPv4)
	case inUse:
		if d.names[name] = m.ID; was != "" {
			return fmt.Sprintf("%q comes to mean another machine, %s; the one that it meant %s", name, m.IPv4, was)
		} else if name == roster.OwnMachines {
			return fmt.Sprintf("%q means the member of that name, %s; rename it, and the word means the sender's own machines", name, m.IPv4)
		}
	case name == roster.OwnMachines:
		if was != "" {
			return fmt.Sprintf("%q comes to mean the sender's own machines; the member that it meant %s", name, was)
		}
	case allowMissing || awaited && d.sameText(r):
		if d.names[name] = (identity.ID{}); was != "" {
			return fmt.Sprintf("%q comes to mean a machine that has yet to join; the one that it meant %s", name, was)
		}
		return awaitedNote(name)
	}
	return ""
}

func awaitedNote(name string) string {
	return fmt.Sprintf("%q has yet to join; `tunneld invite --name %s` makes its invite", name, name)
}

// inForce reports whether r has this text, and means the same members by it.
func (d *draft) inForce(r *roster.Roster) bool {
	meant := maps.Clone(r.Policy().Names)
	for name := range meant {
		if m, ok := r.ByName(name); ok && r.Awaited(m) {
			meant[name] = m.ID
		}
	}
	return d.sameText(r) && maps.Equal(meant, d.names)
}

// sameText overlooks the kind of line ending, which a checkout may change.
func (d *draft) sameText(r *roster.Roster) bool {
	return strings.ReplaceAll(d.source, "\r\n", "\n") == strings.ReplaceAll(r.Policy().Source, "\r\n", "\n")
}

// A Raiser is an Authority, for a change that may need level 2.
type Raiser interface {
	authority.Signer
	ChangeAtLevel2(ctx context.Context, command string, force bool, edit authority.Edit) error
}

// SetPolicy replaces the session's policy, unless the report has errors or says that it is
// unchanged. It raises the level for a policy that the first release cannot read.
func SetPolicy(ctx context.Context, signer Raiser, req api.PolicyRequest) (report api.PolicyReport, err error) {
	edit := func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if req.Replaces != "" && req.Replaces != api.PolicyHash(r.Policy().Source) {
			return nil, errors.New("the policy has changed since it was read, so nothing was set; look at the new one first")
		}
		d := draftPolicy(r, req)
		_, lost := r.LostPolicy(key.ID()) // which setting one settles
		d.report.Unchanged = d.report.Unchanged && !lost
		if report = d.report; len(report.Errors) > 0 || report.Unchanged || report.NeedsLevel2 != "" {
			return r, nil
		}
		return r.SetBoundPolicy(key, d.record(), time.Now())
	}
	err = signer.Change("policy set", edit)
	novelty := report.NeedsLevel2
	if err != nil || len(report.Errors) > 0 || novelty == "" {
		return report, err
	}
	if err = signer.ChangeAtLevel2(ctx, "policy set", req.Force, edit); err != nil {
		return report, fmt.Errorf("the first release cannot read this policy (%s): %w", novelty, err)
	}
	report.NeedsLevel2 = novelty
	return report, nil
}
