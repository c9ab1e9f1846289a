package doctor

import (
	"net/netip"

	"tunneld/internal/machine/underlay"
)

// Addresses judges the machine's own addresses, which takes no daemon.
func Addresses(prefixes []netip.Prefix) []Finding {
	var v4, v6 netip.Addr
	for _, prefix := range prefixes {
		switch addr := prefix.Addr(); {
		case addr.Is4() && (!v4.IsValid() || underlay.Public(addr)):
			v4 = addr
		case addr.Is6() && underlay.Public(addr):
			v6 = addr
		}
	}
	return []Finding{ipv4(v4, v6), ipv6(v6)}
}

func ipv4(v4, v6 netip.Addr) Finding {
	switch {
	case underlay.Public(v4):
		return OK(TopicIPv4, "This machine has the public address %s.", v4)
	case v4.IsValid():
		return OK(TopicIPv4, "This machine has the private address %s.", v4)
	case v6.IsValid():
		return Warn(TopicIPv4, "Give the rendezvous an IPv6 address, and peers too where you can.",
			"This machine has no IPv4 address, so peers without IPv6 are relayed.")
	}
	return Fail(TopicIPv4, "Connect it to a network.", "This machine has no IPv4 address, and no public IPv6 one.")
}

func ipv6(v6 netip.Addr) Finding {
	if v6.IsValid() {
		return OK(TopicIPv6, "This machine has the public address %s, which peers with IPv6 will try.", v6)
	}
	return Warn(TopicIPv6, "If peers are relayed, turn IPv6 on at the router: it needs no NAT.",
		"This machine has no public IPv6 address.")
}
