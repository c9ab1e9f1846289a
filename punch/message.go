package punch

import (
	"encoding/binary"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

const (
	messagePurpose identity.Purpose = "tunneld punch v1"

	idSize     = len(identity.ID{})
	macSize    = len(wire.MAC{})
	headerSize = 1 + idSize + 8
	// paddingHeader is the tag and the length of a padding of 128 bytes or more.
	paddingHeader = 3
)

// A message is a Ping, PingBack, Syn, SynAck or Offer:
//
//	type | sender's ID | sender's boot | protobuf body | MAC
//
// The MAC also covers the session and the receiver's ID.
type message struct {
	kind wire.Type
	from identity.ID
	boot uint64
	body *pb.Punch
}

func isMessage(t wire.Type) bool { return t >= wire.TypePing && t <= wire.TypeOffer }

// seal returns the datagram. A Ping is padded to the size that it names.
func (m message) seal(key [32]byte, session identity.Session, to identity.ID) []byte {
	if m.kind == wire.TypePing && m.body.Size > 0 {
		bare := headerSize + proto.Size(m.body) + paddingHeader + macSize
		m.body.Padding = make([]byte, int(m.body.Size)-bare)
	}
	b := append([]byte{byte(m.kind)}, m.from[:]...)
	b = binary.BigEndian.AppendUint64(b, m.boot)
	b, _ = proto.MarshalOptions{}.MarshalAppend(b, m.body) // only strings can fail, and it has none
	mac := wire.Sum(key, session[:], to[:], b)
	return append(b, mac[:]...)
}

// parseMessage reads a datagram without checking that it is authentic.
func parseMessage(b []byte) (message, bool) {
	if len(b) < headerSize+macSize || len(b) > smallDatagram || !isMessage(wire.Type(b[0])) {
		return message{}, false
	}
	m := message{
		kind: wire.Type(b[0]),
		from: identity.ID(b[1 : 1+idSize]),
		boot: binary.BigEndian.Uint64(b[1+idSize:]),
		body: new(pb.Punch),
	}
	return m, m.boot != 0 && proto.Unmarshal(b[headerSize:len(b)-macSize], m.body) == nil
}

// authentic checks the MAC of a datagram that parseMessage took.
func authentic(b []byte, key [32]byte, session identity.Session, to identity.ID) bool {
	signed := len(b) - macSize
	return wire.Sum(key, session[:], to[:], b[:signed]).Equal(wire.MAC(b[signed:]))
}
