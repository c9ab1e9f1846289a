// Package wire defines the raw datagrams that nodes and servers both speak, and
// the first byte that tells every kind of datagram on a port apart.
package wire

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"

	"tunneld/identity"
)

// A Type is the first byte of a datagram.
type Type byte

// WireGuard has 1 to 4, and QUIC everything with its fixed bit set.
const (
	TypeHello     Type = 0x10 // node to server
	TypeHelloBack Type = 0x11 // server to node
	TypeRelay     Type = 0x12 // a datagram for or from a peer, by way of a server
	TypeFragment  Type = 0x13 // part of a datagram that is too large for its path
	TypeNote      Type = 0x14 // a sealed message between a node and a server
	TypeForward   Type = 0x15 // node to a member that relays: a relay frame for it to pass on
	TypePing      Type = 0x20 // this and the rest: node to node
	TypePingBack  Type = 0x21
	TypeSyn       Type = 0x22
	TypeSynAck    Type = 0x23
	TypeOffer     Type = 0x24
)

// WireGuard reports whether t begins a sealed packet, or a message of WireGuard's handshake.
func (t Type) WireGuard() bool { return t >= 1 && t <= 4 }

// QUIC reports whether t begins a QUIC packet.
func (t Type) QUIC() bool { return t&0x40 != 0 }

// A Tag stands for a node in a relay frame. It is the start of the node's ID.
type Tag [11]byte

// TagOf returns id's tag.
func TagOf(id identity.ID) Tag { return Tag(id[:len(Tag{})]) }

// RelayHeaderSize is what relaying adds to a datagram: TypeRelay and a Tag. A
// node writes the receiver's tag, and the server replaces it by the sender's.
const RelayHeaderSize = 1 + len(Tag{})

// AppendRelayHeader starts a relay frame.
func AppendRelayHeader(b []byte, tag Tag) []byte {
	return append(append(b, byte(TypeRelay)), tag[:]...)
}

// ParseRelay splits a relay frame. The payload is never empty.
func ParseRelay(frame []byte) (tag Tag, payload []byte, ok bool) {
	if len(frame) <= RelayHeaderSize || Type(frame[0]) != TypeRelay {
		return Tag{}, nil, false
	}
	return Tag(frame[1:RelayHeaderSize]), frame[RelayHeaderSize:], true
}

// An Addr is an address and a port in their fixed-size form.
type Addr [18]byte

// AddrOf encodes ap. The zero AddrPort becomes the zero Addr.
func AddrOf(ap netip.AddrPort) (a Addr) {
	*(*[16]byte)(a[:]) = ap.Addr().As16()
	binary.BigEndian.PutUint16(a[16:], ap.Port())
	return a
}

// AddrPort decodes a.
func (a Addr) AddrPort() netip.AddrPort {
	if a == (Addr{}) {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(a[:])).Unmap(), binary.BigEndian.Uint16(a[16:]))
}

// A MAC is HMAC-SHA256, cut to 128 bits.
type MAC [16]byte

// Sum returns the MAC of parts, laid end to end.
func Sum(key [32]byte, parts ...[]byte) MAC {
	h := hmac.New(sha256.New, key[:])
	for _, part := range parts {
		h.Write(part)
	}
	return MAC(h.Sum(nil))
}

// Equal compares in constant time.
func (m MAC) Equal(other MAC) bool { return hmac.Equal(m[:], other[:]) }
