package policy

import "tunneld/identity"

// AllowsInternet reports whether a member may reach the internet on any port.
func (r *Rules) AllowsInternet(from identity.ID) bool {
	source := r.byID.Get(from)
	if source == nil || r.policy == nil {
		return source != nil
	}
	for range r.between(place{member: source}, place{internet: true}) {
		return true
	}
	return false
}
