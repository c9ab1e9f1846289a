package rendezvous

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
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

// A greeting is a Hello with its ways back.
type greeting struct {
	wire.Hello
	from    route
	crossed sender
	claim   claim
}

func (s *Server) answerHello(datagram []byte, from route, crossed sender) {
	hello, ok := wire.ParseHello(datagram)
	if !ok {
		return
	}
	g := greeting{hello, from, crossed, claim{addr: from.addr, node: hello.Node}}
	s.mu.RLock()
	known := s.bindings.nodes[hello.Node]
	g.claim.challenge = s.bindings.challenge(hello)
	s.mu.RUnlock()

	switch {
	case hello.Flags&wire.HelloBind == 0 || !s.cookies.valid(hello.Cookie, g.claim, time.Now()):
		s.helloBack(g, 0)
	case known != nil:
		s.helloBack(g, s.bind(g, known.key))
	case !s.queueNewcomer(g):
		s.helloBack(g, 0)
	}
}

func (s *Server) helloBack(g greeting, binding uint64) {
	if binding != 0 {
		g.claim.challenge = 0
	}
	back := wire.HelloBack{
		Nonce: g.Nonce, Observed: wire.AddrOf(g.from.addr), Cookie: s.cookies.issue(g.claim, time.Now()),
		Binding: binding, OtherPort: s.other.Port(), Features: wire.FeatureNotes,
	}
	if g.Flags&wire.HelloCrossed != 0 {
		g.from.via = g.crossed
	}
	g.from.send(back.Marshal())
}

// bind acts on a Hello whose cookie is good, and returns the binding's number or 0.
func (s *Server) bind(g greeting, key [32]byte) uint64 {
	if !g.MAC.Equal(g.Sum(key)) {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bindings.challenge(g.Hello) != g.claim.challenge {
		return 0 // superseded meanwhile
	}
	return s.bindings.bind(g.Hello, key, g.from, time.Now())
}

// queueNewcomer reports whether the server and the source can afford a key agreement.
// The queue is short: a server that is starved of CPU says no at once, which costs it
// little, and tells the node not to try TCP.
func (s *Server) queueNewcomer(g greeting) bool {
	if !s.mayAgree(g.from.addr.Addr()) {
		return false
	}
	select {
	case s.newcomers <- g:
		return true
	default:
		return false
	}
}

func (s *Server) mayAgree(from netip.Addr) bool {
	s.mu.Lock()
	source := s.bindings.sources.of(from)
	room := s.bindings.hasRoom(source)
	s.mu.Unlock()
	return room && source.agreements.Allow() && s.agreements.Allow()
}

// bindNewcomers keeps key agreements from the goroutines that relay and answer. It rests
// for as long as it has worked, by the clock, so a starved server leaves those more of its CPU.
func (s *Server) bindNewcomers(ctx context.Context) {
	const stint = 2 * time.Millisecond
	var worked time.Duration
	for {
		select {
		case g := <-s.newcomers:
			began := time.Now()
			var binding uint64
			if key, err := s.helloKey(g.Node); err == nil {
				binding = s.bind(g, key)
			}
			s.helloBack(g, binding)
			if worked += time.Since(began); worked >= stint {
				task.Sleep(ctx, min(worked, time.Second))
				worked = 0
			}
		case <-ctx.Done():
			return
		}
	}
}

// helloKey agrees on a key, unless a repeat of the node's Hello was ahead in the queue.
func (s *Server) helloKey(id identity.ID) ([32]byte, error) {
	s.mu.RLock()
	known := s.bindings.nodes[id]
	s.mu.RUnlock()
	if known != nil {
		return known.key, nil
	}
	return s.key.Agree(wire.HelloPurpose, id)
}
