package firewall

import (
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// mapSubnets swaps the network's part of an address as a connection enters or leaves the
// tunnel. Being NAT, that covers its replies, and the packets that ICMP errors quote.
func mapSubnets(iface string, mappings []Mapping) []chain {
	if len(mappings) == 0 {
		return nil
	}
	in := chain{name: "mapped-in", kind: nftables.ChainTypeNAT, hook: nftables.ChainHookPrerouting, priority: nftables.ChainPriorityNATDest}
	beforeOthers := new(*nftables.ChainPriorityNATSource - 2) // such as keepSources, or a masquerade of the whole LAN
	out := chain{name: "mapped-out", kind: nftables.ChainTypeNAT, hook: nftables.ChainHookPostrouting, priority: beforeOthers}
	for _, m := range mappings {
		v := versionOf(m.Real)
		in.rules = append(in.rules, all(named(expr.MetaKeyIIFNAME, iface), v.swap(expr.NATTypeDestNAT, v.destination, m.Shown, m.Real)))
		out.rules = append(out.rules, all(named(expr.MetaKeyOIFNAME, iface), v.swap(expr.NATTypeSourceNAT, v.source, m.Real, m.Shown)))
	}
	return []chain{in, out}
}

// swap moves the address at offset from one network to the same place in another.
// The kernel's own way to do that needs Linux 5.8.
func (v ipVersion) swap(kind expr.NATType, offset int, was, now netip.Prefix) rule {
	address := payload(expr.PayloadBaseNetworkHeader, offset, int(v.addr.Bytes))
	network, host := net.CIDRMask(was.Bits(), was.Addr().BitLen()), make([]byte, v.addr.Bytes)
	for i := range host {
		host[i] = ^network[i]
	}
	return all(addressIn(was, offset), address, rule{
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: v.addr.Bytes, Mask: host, Xor: now.Addr().AsSlice()},
		&expr.NAT{Type: kind, Family: uint32(v.proto), RegAddrMin: register},
	})
}
