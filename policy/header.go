package policy

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// A header is the part of a packet that rules look at.
type header struct {
	src, dst netip.Addr
}

// parseHeader accepts only a packet that is exactly as long as it says.
func parseHeader(p []byte) (h header, ok bool) {
	switch {
	case len(p) >= ipv4.HeaderLen && p[0]>>4 == ipv4.Version:
		size := int(p[0]&0xf) * 4
		h = header{netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:]))}
		return h, ipv4.HeaderLen <= size && size <= len(p) && int(binary.BigEndian.Uint16(p[2:])) == len(p)
	case len(p) >= ipv6.HeaderLen && p[0]>>4 == ipv6.Version:
		h = header{netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:]))}
		return h, ipv6.HeaderLen+int(binary.BigEndian.Uint16(p[4:])) == len(p)
	}
	return header{}, false
}
