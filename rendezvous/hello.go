package rendezvous

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire"
)

// cookies let a node prove that it receives at an address, at no cost in state.
// The key of each period is the secret joined with the period's number.
type cookies struct {
	secret [32]byte
	start  time.Time
}

func newCookies() cookies {
	c := cookies{start: time.Now()}
	rand.Read(c.secret[:])
	return c
}

// A claim is what a cookie vouches for. Its challenge is 0, but for a
// superseded boot, which must show that it is still running.
type claim struct {
	addr      netip.AddrPort
	node      identity.ID
	challenge uint64
}

func (c *cookies) issue(cl claim, now time.Time) wire.MAC {
	addr, period := wire.AddrOf(cl.addr), now.Add(cookiePeriod).Sub(c.start)/cookiePeriod
	var numbers [16]byte
	binary.BigEndian.PutUint64(numbers[:], uint64(period))
	binary.BigEndian.PutUint64(numbers[8:], cl.challenge)
	return wire.Sum(c.secret, numbers[:], addr[:], cl.node[:])
}

func (c *cookies) valid(cookie wire.MAC, cl claim, now time.Time) bool {
	return cookie.Equal(c.issue(cl, now)) || cookie.Equal(c.issue(cl, now.Add(-cookiePeriod)))
}

func (s *Server) answerHello(datagram []byte, from route, crossed sender) {
	hello, ok := wire.ParseHello(datagram)
	if !ok {
		return
	}
	now := time.Now()
	back := wire.HelloBack{Nonce: hello.Nonce, Observed: wire.AddrOf(from.addr), OtherPort: s.other.Port(), Features: wire.FeatureNotes}
	cl := claim{addr: from.addr, node: hello.Node}

	s.mu.RLock()
	cl.challenge = s.bindings.challenge(hello)
	s.mu.RUnlock()
	if hello.Flags&wire.HelloBind != 0 && s.cookies.valid(hello.Cookie, cl, now) {
		back.Binding = s.bind(hello, cl.challenge, from, now)
	}
	if back.Binding != 0 {
		cl.challenge = 0
	}
	back.Cookie = s.cookies.issue(cl, now)

	if hello.Flags&wire.HelloCrossed != 0 {
		from.via = crossed
	}
	from.send(back.Marshal())
}

// bind acts on a Hello whose cookie is good, and returns the binding's number or 0.
func (s *Server) bind(hello wire.Hello, challenge uint64, from route, now time.Time) uint64 {
	key, ok := s.helloKey(hello.Node, from.addr.Addr())
	if !ok || !hello.MAC.Equal(hello.Sum(key)) {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bindings.challenge(hello) != challenge {
		return 0 // superseded meanwhile, on another port
	}
	return s.bindings.bind(hello, key, from, now)
}

// helloKey returns the key of a node's Hellos, unless that would take a key
// agreement that the server or the source cannot afford.
func (s *Server) helloKey(id identity.ID, from netip.Addr) (key [32]byte, ok bool) {
	s.mu.Lock()
	known, source := s.bindings.nodes[id], s.bindings.sources.of(from)
	room := s.bindings.hasRoom(source)
	s.mu.Unlock()
	if known != nil {
		return known.key, true
	}
	if !room || !source.agreements.Allow() || !s.agreements.Allow() {
		return key, false
	}
	key, err := s.key.Agree(wire.HelloPurpose, id)
	return key, err == nil
}
