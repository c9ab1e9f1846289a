// Package netmap maps the addresses of one network to those of another, one to one.
package netmap

import (
	"net"
	"net/netip"
)

// Move returns the address in network that has the host part of addr. They must be of one IP version.
func Move(addr netip.Addr, network netip.Prefix) netip.Addr {
	bytes, host := network.Addr().AsSlice(), addr.AsSlice()
	for i, mask := range net.CIDRMask(network.Bits(), addr.BitLen()) {
		bytes[i] = bytes[i]&mask | host[i]&^mask
	}
	moved, _ := netip.AddrFromSlice(bytes)
	return moved
}
