package policy

import (
	"net/netip"
	"slices"
	"time"
)

// A site is a subnet without NAT. Its machines open flows under their own addresses,
// and its packets may go by any of its routers.

func holds(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Overlaps(inner)
}

// subnetOf returns the narrowest subnet that holds all of network, or the zero Prefix.
func (r *Rules) subnetOf(network netip.Prefix) (narrowest netip.Prefix) {
	for _, subnet := range r.subnets {
		if subnet.Bits() > narrowest.Bits() && holds(subnet, network) {
			narrowest = subnet
		}
	}
	return narrowest
}

// inSite reports whether p's own subnet is among sites. The router of a wider one may carry
// p's replies, but cannot speak for it.
func (r *Rules) inSite(p place, sites []netip.Prefix) bool {
	return within(sites, p.addr) && slices.Contains(sites, r.subnetOf(p.network()))
}

// sitesIn returns what network has of each site.
func (r *Rules) sitesIn(network netip.Prefix) (parts []place) {
	for _, site := range r.sites {
		if holds(network, site) {
			parts = append(parts, placeOf(site))
		}
	}
	if r.inSite(placeOf(network), r.sites) {
		parts = append(parts, placeOf(network))
	}
	return parts
}

// bypasses reports whether no packet between two networks can meet a filter, because they
// are in one subnet or differ in their version of IP.
func (r *Rules) bypasses(from, to place) bool {
	if !from.addr.IsValid() || !to.addr.IsValid() {
		return false
	}
	subnet := r.subnetOf(from.network())
	return from.addr.Is4() != to.addr.Is4() || subnet.IsValid() && subnet == r.subnetOf(to.network())
}

// sharesSite reports whether near is in a site that this node routes along with others. That
// is no reason to relax for a guest, which has no filter of its own.
func (v *view) sharesSite(p *peer, near place) bool {
	if !near.site || p.Gateway == v.self.ID {
		return false
	}
	site := v.subnetOf(near.network())
	return slices.Contains(v.sites[slices.Index(v.sites, site)+1:], site)
}

// tableFor returns the table that has the flow of a packet to or from p.
func (v *view) tableFor(p *peer, h *header, sender side) *flowTable {
	if p.sites == nil {
		return p.table
	}
	raw := h.dst()
	if sender == remote {
		raw = h.src()
		if quoted := (header{}); h.role == roleError && quoted.readAddresses(h.payload) >= 0 {
			raw = quoted.dst()
		}
	}
	far, _ := netip.AddrFromSlice(raw)
	table, bits := p.table, 0
	for i, site := range p.Sites {
		if site.Bits() > bits && site.Contains(far) && !within(v.session.Ranges, far) {
			table, bits = p.sites[i], site.Bits()
		}
	}
	return table
}

// Heard reports whether a packet from a site has passed since the last call.
func (f *Filter) Heard(site netip.Prefix) (heard bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if table := f.sites[site]; table != nil {
		table.Lock()
		defer table.Unlock()
		heard, table.heard = table.heard, false
	}
	return heard
}

// A SiteFlow is a flow that the filter remembers, and that has an end in a subnet without NAT.
type SiteFlow struct {
	Site          netip.Prefix
	Inside, Other netip.Addr
	Began         time.Time
	Opened        bool // by Inside
	Heard         bool // Inside has sent a packet
	TwoWay        bool // it is TCP or a ping, and so of no use unless both ends are heard
}

// SiteFlows returns a flow between two sites once for each.
func (f *Filter) SiteFlows() (flows []SiteFlow) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.Rules()
	if len(r.sites) == 0 {
		return nil
	}
	f.eachFlow(func(known *flow) {
		for _, s := range [...]side{local, remote} {
			if inside, _ := r.anywhere(known.key.addr(s)); inside.site && known.allowed {
				flows = append(flows, SiteFlow{
					Site: r.subnetOf(inside.network()), Inside: inside.addr, Other: known.key.addr(s.other()), Began: known.began,
					Opened: known.opener == s, Heard: known.spoke[s], TwoWay: known.key.protocol == protoTCP || known.key.protocol == protoICMP,
				})
			}
		}
	})
	return flows
}
