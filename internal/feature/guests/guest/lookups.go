package guest

import (
	"encoding/binary"
	"syscall"

	"golang.org/x/net/ipv4"

	"tunneld/internal/machine/dns"
)

// Offsets into the header of UDP or TCP.
const sourcePort, destinationPort = 0, 2

// hasDNSPort reports whether a packet is whole, of UDP or TCP over IPv4, and has the port
// of name servers at an offset.
func hasDNSPort(packet []byte, offset int) bool {
	const fragmentBits = 0x3fff // "more fragments", and the offset
	if len(packet) < ipv4.HeaderLen || packet[0]>>4 != ipv4.Version || binary.BigEndian.Uint16(packet[6:])&fragmentBits != 0 {
		return false
	}
	at, protocol := int(packet[0]&0x0f)*4+offset, packet[9]
	return (protocol == syscall.IPPROTO_UDP || protocol == syscall.IPPROTO_TCP) && at+2 <= len(packet) &&
		binary.BigEndian.Uint16(packet[at:]) == dns.Port
}
