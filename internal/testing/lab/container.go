//go:build linux

package lab

import "net/netip"

// Container makes a machine behind a bridge of h, which translates its IPv4
// traffic as Docker would. A host has room for one.
func (h *Host) Container(name string) *Host {
	h.lab.t.Helper()
	subnet, box := netip.MustParsePrefix("172.17.0.0/16"), h.lab.Machine(name)
	h.Sysctl("ipv4/ip_forward", "1")
	h.Cable("veth0", box)
	h.IP("link add docker0 up type bridge\nlink set veth0 master docker0\naddr add %s/%d dev docker0", nth(subnet, 1), subnet.Bits())
	h.Nft(`table ip docker { chain postrouting { type nat hook postrouting priority srcnat; ip saddr %s oifname != "docker0" masquerade; }; }`, subnet)
	box.site, box.Addr = h.site, box.address(subnet, 2)
	return box
}

// Confined makes a machine that shares only the network of h, as a container
// does under `--network host`.
func (h *Host) Confined(name string) *Host {
	h.lab.t.Helper()
	box := h.lab.Machine(name)
	box.site, box.Router, box.Addr, box.Addr6 = h.site, h.Router, h.Addr, h.Addr6
	box.network = h.namespace("net")
	return box
}
