package policy

import (
	"net/netip"
	"slices"
)

// maxApproved is how many networks a policy may approve for one tag.
const maxApproved = 256

// An Approval is what the members with a tag may route, with no word from an admin.
type Approval struct {
	Networks []netip.Prefix // each covers the subnets within it
	Exit     bool
}

// Approvals returns them by tag. The result must not be changed.
func (p *Policy) Approvals() map[string]Approval { return p.approvals }

func (p *parser) approve(s section) {
	p.noteNovel(s.name.line, s.heading())
	values := p.fields(s, "", "via", "routes")
	more := p.approval(values["routes"])
	for _, via := range p.selectors(values["via"], "tag:T, or `tunneld routes approve` for one member", selectTag) {
		a := p.approvals[via.name]
		if len(a.Networks)+len(more.Networks) > maxApproved {
			p.problems.add(s.name.line, "a policy can approve %d networks at most for %s; use wider ones", maxApproved, via)
			return
		}
		p.approvals[via.name] = Approval{slices.Concat(a.Networks, more.Networks), a.Exit || more.Exit}
	}
}

func (p *parser) approval(words []word) (a Approval) {
	for _, w := range words {
		switch s, err := parseSelector(w.text); {
		case fold(w.text) == "exit":
			a.Exit = true
		case err != nil:
			p.problems.add(w.line, "%s", err)
		case s.kind != selectNetwork:
			p.problems.add(w.line, `%.80q cannot stand here; use a network such as "10.20.0.0/16", or "exit"`, w.text)
		case s.network.Bits() == 0:
			p.problems.add(w.line, `%s would let a router take any address; name the networks, or write "exit" for an exit node`, s.network)
		default:
			a.Networks = append(a.Networks, s.network)
			if p.approved[s.network] == 0 {
				p.approved[s.network] = w.line
			}
		}
	}
	return a
}

// checkApprovals finds the networks that no router could offer.
func (r *Rules) checkApprovals(problems *Problems) {
	for network, line := range r.policy.approved {
		if r.amongMembers(network) {
			problems.add(line, "%s lies in the session's own range, which needs no route", network)
		}
	}
}

func (r *Rules) amongMembers(network netip.Prefix) bool {
	return slices.ContainsFunc(r.session.Ranges, func(n netip.Prefix) bool { return holds(n, network) })
}
