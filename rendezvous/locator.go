package rendezvous

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
	"tunneld/internal/wire/armor"
	"tunneld/internal/wire/pb"
)

const tokenPurpose identity.Purpose = "tunneld rendezvous token v1"

// A Token lets its holder host sessions on one server. The zero Token stands
// for an open server, which needs none.
type Token [32]byte

// Format implements [fmt.Formatter], so that no log shows a token.
func (Token) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "(token)") }

// grant is what a session's nodes show in place of the token. It is good for
// that session alone.
func (t Token) grant(session identity.Session) []byte {
	if t == (Token{}) {
		return nil
	}
	sum := wire.Sum(t, session[:])
	return sum[:]
}

// ServerInfo is a server's ID, its UDP and TCP addresses as host:port, and the
// grant by which it carries one session.
type ServerInfo = roster.Server

// A Locator names a server and lets its holder host sessions there.
type Locator struct {
	Server roster.Server
	Token  Token
}

// ParseLocator reads what [Locator.String] wrote, as people paste it.
func ParseLocator(text string) (Locator, error) {
	raw, err := armor.Decode(armor.Locator, text)
	if err != nil {
		return Locator{}, fmt.Errorf("cannot read the locator that `tunneld rendezvous` printed: %w", err)
	}
	var m pb.RendezvousLocator
	if proto.Unmarshal(raw, &m) != nil || !wellFormed(&m) {
		return Locator{}, errors.New("the locator does not name a server; copy it again from the output of `tunneld rendezvous`")
	}
	l := Locator{Server: roster.Server{ID: identity.ID(m.Id), Addrs: m.Udp, TCP: m.Tcp}}
	copy(l.Token[:], m.Token)
	return l, nil
}

func wellFormed(m *pb.RendezvousLocator) bool {
	return len(m.Id) == len(identity.ID{}) &&
		(len(m.Token) == 0 || len(m.Token) == len(Token{})) &&
		len(m.Udp)+len(m.Tcp) > 0 &&
		roster.CheckReach([]roster.Server{{Addrs: m.Udp, TCP: m.Tcp}}, nil) == nil
}

// String returns the text to hand to a host. It holds the token.
func (l Locator) String() string {
	m := &pb.RendezvousLocator{Id: l.Server.ID[:], Udp: l.Server.Addrs, Tcp: l.Server.TCP}
	if l.Token != (Token{}) {
		m.Token = l.Token[:]
	}
	raw, _ := proto.Marshal(m) // fails only on an address that is not UTF-8, which ParseLocator then reports
	return armor.Encode(armor.Locator, raw)
}

// For returns the server as a session's roster and invites name it: with that
// session's grant, and without the token.
func (l Locator) For(session identity.Session) roster.Server {
	server := l.Server
	server.Grant = l.Token.grant(session)
	return server
}
