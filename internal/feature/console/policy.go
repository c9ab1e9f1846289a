package console

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"tunneld/internal/api"
	"tunneld/policy"
)

// starter is what the editor shows in a session that has no policy.
const starter = `# Each rule lets some machines reach others. All else is denied.
[[allow]]
from = ["*"]
to = ["*"]
ports = ["*"]
`

// A policyPage is the editor.
type policyPage struct {
	InForce api.Policy
	Draft   string
	// Base is the hash of the policy that the draft was made from.
	Base string
	// Diff is set once the draft has been reviewed, and Reviewed is then its hash.
	Diff     *api.PolicyDiff
	Reviewed string
	Failure  string
}

// Overtaken reports whether another admin has changed the policy since the draft was begun.
func (p policyPage) Overtaken() bool { return p.Base != p.InForce.Hash }

// Fit reports whether the draft can be applied.
func (p policyPage) Fit() bool {
	return p.Diff != nil && len(p.Diff.Report.Errors) == 0 && !p.Diff.Report.Unchanged
}

// BadLines lists the lines that have errors.
func (p policyPage) BadLines() (lines string) {
	if p.Diff != nil {
		for _, problem := range p.Diff.Report.Errors {
			lines += strconv.Itoa(problem.Line) + " "
		}
	}
	return lines
}

// Some lists the first few of many names.
func (policyPage) Some(names []string) string { return some(names) }

func showPolicy(v *visit) error {
	v.Section = "policy"
	inForce, err := get(v, api.GetPolicy)
	if err != nil {
		return err
	}
	page := policyPage{InForce: inForce, Draft: inForce.Source, Base: inForce.Hash}
	if !inForce.Set {
		page.Draft = starter
	}
	return v.show("policy", page)
}

// editPolicy reviews a draft. It applies one only as it was last reviewed, and only in place
// of the policy that the review was against. Whatever fails, the page comes back with the draft.
func editPolicy(v *visit) error {
	v.Section = "policy"
	page := policyPage{Draft: strings.ReplaceAll(v.Form.Get("source"), "\r\n", "\n"), Base: v.Form.Get("base")}
	req := api.PolicyRequest{Source: page.Draft, AllowMissing: v.Form.Has("allow-missing"), Force: v.Form.Has("force")}
	if v.Form.Has("apply") && v.Form.Get("reviewed") == api.PolicyHash(page.Draft) {
		req.Replaces = v.Form.Get("apply")
		report, err := ask(v, api.SetPolicy, req)
		if err != nil {
			page.Failure = err.Error()
		} else if len(report.Errors) == 0 {
			return v.finish("policy", outcome{Command: v.Typed("sudo tunneld policy set FILE"), Text: fmt.Sprintf("The policy is in force. Rules: %d. Tests passed: %d.", report.Rules, report.Tests)})
		}
	} else if v.Form.Has("apply") {
		page.Failure = "The text has changed since its review, so nothing was applied. Here is the review of the new text."
	}
	var err error
	if page.InForce, err = get(v, api.GetPolicy); err != nil {
		page.InForce.Hash, page.Failure = page.Base, err.Error()
	} else if diff, err := ask(v, api.DiffPolicy, req); err == nil {
		page.Diff, page.Reviewed = &diff, api.PolicyHash(page.Draft)
	} else { // too large to compare, for instance, which need not keep it from being set
		page.Failure = err.Error()
		if report, err := ask(v, api.CheckPolicy, req); err == nil {
			page.Diff, page.Reviewed = &api.PolicyDiff{Report: report}, api.PolicyHash(page.Draft)
		}
	}
	v.render(http.StatusOK, "policy", page)
	return nil
}

// maxGrid bounds each side of the picture of access.
const maxGrid = 40

// A grid has a row for each source that the rules name, and a column for each destination.
type grid struct {
	From, To []string
	Cut      bool // some did not fit
	cells    map[[2]string][]policy.Outline
}

func (g grid) Cell(from, to string) []policy.Outline { return g.cells[[2]string{from, to}] }

func newGrid(rules []policy.Outline) grid {
	g := grid{cells: map[[2]string][]policy.Outline{}}
	fit := func(side *[]string, names []string) (fitted []string) {
		for _, name := range names {
			if !slices.Contains(*side, name) && len(*side) < maxGrid {
				*side = append(*side, name)
			}
			if slices.Contains(*side, name) {
				fitted = append(fitted, name)
			} else {
				g.Cut = true
			}
		}
		return fitted
	}
	for _, rule := range rules {
		targets := fit(&g.To, rule.To)
		for _, from := range fit(&g.From, rule.From) {
			for _, to := range targets {
				g.cells[[2]string{from, to}] = append(g.Cell(from, to), rule)
			}
		}
	}
	return g
}

func showAccess(v *visit) error {
	v.Section = "access"
	inForce, err := get(v, api.GetPolicy)
	if err != nil {
		return err
	}
	page := struct {
		Set bool
		grid
		paged[policy.Grant]
		Failure error
	}{Set: inForce.Set, grid: newGrid(inForce.Rules)}
	if to := strings.TrimSpace(v.Form.Get("to")); to != "" {
		var who api.Reachers
		who, page.Failure = ask(v, api.WhoReaches, api.WhoRequest{To: to, Port: strings.TrimSpace(v.Form.Get("port"))})
		page.paged = paginate(v, who.Grants)
	}
	return v.show("access", page)
}
