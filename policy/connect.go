package policy

import (
	"net/netip"
	"slices"

	"tunneld/identity"
)

// Connects reports whether any rule lets one of some members, or a site behind it, reach one of
// the others, or a subnet or the internet behind it.
func (r *Rules) Connects(from, to []identity.ID) (connected bool) {
	r = r.spelledOut()
	var sources, targets ruleSet
	for _, id := range to {
		if m := r.byID.Get(id); m != nil {
			r.collect(&targets, r.policy.to, place{member: m})
			r.collectBehind(&targets, m)
		}
	}
	found := func(int) bool {
		connected = true
		return false
	}
	for _, id := range from {
		m := r.byID.Get(id)
		if m == nil {
			continue
		}
		r.collect(&sources, r.policy.from, place{member: m})
		for _, network := range r.policy.sources {
			if slices.ContainsFunc(m.Sites, network.Overlaps) {
				sources.add(r.policy.from[selector{kind: selectNetwork, network: network}])
			}
		}
		if len(r.own) > 0 && slices.ContainsFunc(to, func(id identity.ID) bool { return sameUser(m, r.byID.Get(id)) }) {
			var its, own ruleSet
			r.collect(&its, r.policy.from, place{member: m})
			own.add(r.own)
			r.shared(&its, &own, found)
		}
	}
	r.shared(&sources, &targets, found)
	return connected
}

// collectBehind adds to set the rules that select any address for which m is a router or an exit.
func (r *Rules) collectBehind(set *ruleSet, m *Member) {
	if m.Exit {
		set.add(r.policy.to[selector{kind: selectInternet}])
	} else if len(m.Routes) == 0 {
		return
	}
	for _, network := range r.policy.networks {
		if slices.ContainsFunc(m.Routes, network.Overlaps) || m.Exit && r.leavesByExit(network) {
			set.add(r.policy.to[selector{kind: selectNetwork, network: network}])
		}
	}
}

// leavesByExit reports whether a network has public addresses that no subnet router takes.
func (r *Rules) leavesByExit(network netip.Prefix) bool {
	if r.subnetOf(network).IsValid() {
		return false
	}
	// A network such as 0.0.0.0/0 starts with no public address, but its upper half does.
	middle := network.Addr().AsSlice()
	if bit := network.Bits(); !network.IsSingleIP() {
		middle[bit/8] |= 0x80 >> (bit % 8)
	}
	upper, _ := netip.AddrFromSlice(middle)
	return isPublic(network.Addr()) || isPublic(upper)
}
