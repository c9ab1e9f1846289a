package policy

import "net/netip"

// Leads reports whether one address may open a flow to another, on any port.
func (r *Rules) Leads(from, to netip.Addr) bool {
	source, _ := r.anywhere(from)
	target, found := r.anywhere(to)
	if !found || !source.opens() || r.policy == nil {
		return found && source.opens()
	}
	for range r.between(source, target) {
		return true
	}
	return false
}
