package policy

import (
	"net/netip"

	"tunneld/identity"
)

// Reaches foretells what via does with a member's flow to addr: whether it
// answers for that address at all, and if so whether it lets the flow in.
func (r *Rules) Reaches(from, via identity.ID, addr netip.Addr, s Service) (carried, allowed bool) {
	node := r.byID[via]
	if node == nil {
		return false, false
	}
	to, carried := r.behind(node, addr)
	return carried, carried && r.decide(r.byID[from], to, s).Allowed
}

// Carries reports whether a member answers for addr.
func (r *Rules) Carries(via identity.ID, addr netip.Addr) (carried bool) {
	if node := r.byID[via]; node != nil {
		_, carried = r.behind(node, addr)
	}
	return carried
}
