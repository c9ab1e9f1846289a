package wire

import (
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// PacketAddrs returns zero addresses for what is not an IP packet.
func PacketAddrs(p []byte) (src, dst netip.Addr) {
	switch {
	case len(p) >= ipv4.HeaderLen && p[0]>>4 == ipv4.Version:
		return netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:]))
	case len(p) >= ipv6.HeaderLen && p[0]>>4 == ipv6.Version:
		return netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:]))
	}
	return src, dst
}
