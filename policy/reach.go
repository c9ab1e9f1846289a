package policy

import (
	"net/netip"

	"tunneld/identity"
)

// Reaches foretells what via does with a member's flow to addr: whether it
// answers for that address at all, and if so whether it lets the flow in.
func (r *Rules) Reaches(from, via identity.ID, addr netip.Addr, s Service) (carried, allowed bool) {
	node := r.byID.Get(via)
	if node == nil {
		return false, false
	}
	to, carried := r.behind(node, addr)
	return carried, carried && r.decide(place{member: r.byID.Get(from)}, to, s).Allowed
}

// Carries reports whether a member answers for addr.
func (r *Rules) Carries(via identity.ID, addr netip.Addr) (carried bool) {
	if node := r.byID.Get(via); node != nil {
		_, carried = r.behind(node, addr)
	}
	return carried
}

// Judge says whether one address may open a flow to another, and by which rule.
func (r *Rules) Judge(from, to netip.Addr, s Service) Verdict {
	target, found := r.anywhere(to)
	if !found {
		return Verdict{}
	}
	source, _ := r.anywhere(from)
	return r.decide(source, target, s)
}
