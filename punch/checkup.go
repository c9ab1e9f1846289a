package punch

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

// A NAT says how the router in front of us chooses outside ports.
type NAT int

// The kinds of NAT.
const (
	NATUnknown    NAT = iota
	NATNone           // the machine has a public address of its own
	NATStable         // one port for every destination
	NATSequential     // a new port for each destination, counted off
	NATRandom
)

// A Checkup is what a server can tell us of our network.
type Checkup struct {
	NAT    NAT
	Public netip.Addr
	// Open is set if a datagram from a port that we never sent to gets in.
	Open bool
	// MTU is the largest IP packet, of the sizes tried, that reached the server.
	MTU int
}

// errNoVantage means that no server on the internet answers by UDP over IPv4.
var errNoVantage = errors.New("no rendezvous on the internet answers by UDP over IPv4")

const ipv4AndUDP = 20 + 8

// Checkup measures the network. It takes under two seconds.
func (s *Socket) Checkup(ctx context.Context) (Checkup, error) {
	var result *Checkup
	var started bool
	s.do(func(m *machine) { started = m.startCheckup(func(c Checkup) { result = &c }) })
	if !started {
		return Checkup{}, errNoVantage
	}
	if err := s.await(ctx, func(*machine) bool { return result != nil }); err != nil {
		return Checkup{}, err
	}
	return *result, nil
}

func (m *machine) startCheckup(done func(Checkup)) bool {
	l := m.surveyLine()
	if l == nil {
		return false
	}
	var sv *survey
	sv = m.startSurvey(l, func() {
		m.closeSurvey(sv)
		done(m.readCheckup(sv))
	})
	m.addAsk(sv, ask{hop: hop{m.newSocket(), l.addr}, flags: wire.HelloCrossed})
	for _, size := range append(rungs[:], 1492-ipv4AndUDP, 1280-ipv4AndUDP) {
		m.addAsk(sv, ask{hop: l.hop, size: size})
	}
	return true
}

func (m *machine) readCheckup(sv *survey) Checkup {
	found := sv.mapping()
	c := Checkup{Public: found.addr.Addr(), NAT: map[pb.PunchOffer_Mapping]NAT{
		pb.PunchOffer_STABLE: NATStable, pb.PunchOffer_SEQUENTIAL: NATSequential, pb.PunchOffer_RANDOM: NATRandom,
	}[found.kind]}
	if slices.ContainsFunc(m.place.local, func(local netip.AddrPort) bool { return local.Addr() == c.Public }) {
		c.NAT = NATNone
	}
	for _, ask := range sv.asks {
		if ask.seen.IsValid() {
			c.Open = c.Open || ask.flags == wire.HelloCrossed
			if ask.size > 0 {
				c.MTU = max(c.MTU, ask.size+ipv4AndUDP)
			}
		}
	}
	return c
}
