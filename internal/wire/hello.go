package wire

import (
	"encoding/binary"
	"slices"
	"time"

	"tunneld/identity"
)

const (
	// HelloPurpose derives the key of a Hello's MAC from the node's key and
	// the server's.
	HelloPurpose identity.Purpose = "tunneld hello v1"

	// HelloInterval is the longest that a node waits between Hellos.
	HelloInterval = 15 * time.Second
	// BindingLife is how long either end remembers a binding without a Hello.
	BindingLife = 45 * time.Second
)

// HelloFlags say what a Hello asks for, besides the sender's public address.
type HelloFlags byte

const (
	// HelloBind asks the server to take the source address as the node's. It
	// does so if the Cookie is one it gave to that address, the MAC is right,
	// and Seq is above the last one of that Node and Boot.
	HelloBind HelloFlags = 1 << iota
	// HelloCrossed asks for the answer from the server's other port, which
	// shows how the node's NAT filters.
	HelloCrossed
)

// A Hello is a node's heartbeat, its question "where do you see me?", and its
// way to move to a new address. A server takes QUIC and relay frames only from
// addresses that a Hello has bound. It is larger than its answer.
type Hello struct {
	Flags  HelloFlags
	Nonce  uint64
	Node   identity.ID
	Boot   uint64 // drawn at each start of the node
	Seq    uint64
	Cookie MAC // from the last HelloBack
	MAC    MAC
}

// A HelloBack answers every Hello. Its random Nonce is all that vouches for it.
type HelloBack struct {
	Nonce     uint64
	Observed  Addr   // the Hello's source
	Cookie    MAC    // proves, when sent back, that the node receives at Observed
	Binding   uint64 // 0 if the Hello bound nothing; a new number if the server had forgotten the node
	OtherPort uint16 // the server's second UDP port, or 0
	Features  Features
}

// Features are what a server can do that the first release cannot.
type Features byte

// FeatureNotes says that the server takes datagrams of TypeNote.
const FeatureNotes Features = 1

// Marshal returns the datagram.
func (h Hello) Marshal() []byte { return marshal(TypeHello, h) }

// Marshal returns the datagram.
func (h HelloBack) Marshal() []byte { return marshal(TypeHelloBack, h) }

// Sum returns what h.MAC should be.
func (h Hello) Sum(key [32]byte) MAC {
	h.MAC = MAC{}
	return Sum(key, h.Marshal())
}

// ParseHello reads a Hello, ignoring any bytes after it.
func ParseHello(datagram []byte) (Hello, bool) { return parse[Hello](TypeHello, datagram) }

// ParseHelloBack reads a HelloBack, ignoring any bytes after it.
func ParseHelloBack(datagram []byte) (HelloBack, bool) {
	if len(datagram) == binary.Size(HelloBack{}) { // the first release's, which ends before Features
		datagram = append(slices.Clip(datagram), 0)
	}
	return parse[HelloBack](TypeHelloBack, datagram)
}

func marshal[M Hello | HelloBack](t Type, message M) []byte {
	b, _ := binary.Append([]byte{byte(t)}, binary.BigEndian, message) // fixed sizes cannot fail
	return b
}

func parse[M Hello | HelloBack](t Type, datagram []byte) (message M, ok bool) {
	if len(datagram) == 0 || Type(datagram[0]) != t {
		return message, false
	}
	_, err := binary.Decode(datagram[1:], binary.BigEndian, &message)
	return message, err == nil
}
