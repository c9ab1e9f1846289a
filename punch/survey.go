package punch

import (
	"net/netip"
	"slices"
	"time"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

const (
	surveyTries = 10
	// maxStride is the widest gap between two flows' ports that still counts as
	// counting. Other machines' flows widen it.
	maxStride = 200
)

// A survey learns how the NAT maps, by asking a server's two ports where they
// see two new sockets. The first socket is left for a hard round to use.
type survey struct {
	asks  []ask
	next  instant
	tries int
	found mapping
	done  func() // runs inside the machine
}

type ask struct {
	hop   hop
	flags wire.HelloFlags
	size  int // pads the Hello
	nonce uint64
	seen  netip.AddrPort
}

// mappingAsks is how many asks of a survey are about the mapping.
const mappingAsks = 4

// A mapping is how a NAT chooses the outside ports of new flows.
type mapping struct {
	kind pb.PunchOffer_Mapping
	addr netip.AddrPort // the first socket's if stable, else the last handed out
	step int
}

// surveyLine returns a line from which a survey can be made, or nil.
func (m *machine) surveyLine() *line {
	for _, s := range m.servers {
		l := s.bound
		if s.working() && l.rank() == 0 && l.other != 0 && underlay.Public(l.addr.Addr()) {
			return l
		}
	}
	return nil
}

// onlyStreams reports whether servers answer, but none by UDP.
func (m *machine) onlyStreams() bool {
	byUDP := func(s *server) bool { return s.working() && !s.bound.stream }
	return slices.ContainsFunc(m.servers, (*server).byStream) && !slices.ContainsFunc(m.servers, byUDP)
}

func (m *machine) startSurvey(l *line, done func()) *survey {
	s := &survey{done: done}
	for range 2 {
		socket := m.newSocket()
		m.addAsk(s, ask{hop: hop{socket, l.addr}})
		m.addAsk(s, ask{hop: hop{socket, netip.AddrPortFrom(l.addr.Addr(), l.other)}})
	}
	m.routerEntries.spend(m.now, mappingAsks)
	m.surveys = append(m.surveys, s)
	return s
}

func (m *machine) addAsk(s *survey, a ask) {
	a.nonce = m.rand.Uint64()
	s.asks = append(s.asks, a)
}

func (s *survey) take(back wire.HelloBack) {
	for i := range s.asks {
		if s.asks[i].nonce == back.Nonce {
			s.asks[i].seen = back.Observed.AddrPort()
		}
	}
}

// stepSurvey repeats what is unanswered, and reports whether s is over.
func (m *machine) stepSurvey(s *survey, a *alarm) bool {
	open := slices.ContainsFunc(s.asks, func(a ask) bool { return !a.seen.IsValid() })
	if open && !a.due(s.next) {
		return false
	}
	if !open || s.tries == surveyTries {
		s.found = m.weigh(s.mapping())
		s.done()
		return true
	}
	for _, ask := range s.asks {
		if !ask.seen.IsValid() {
			hello := wire.Hello{Flags: ask.flags, Nonce: ask.nonce}.Marshal()
			m.emit(transmit{hop: ask.hop, datagram: append(hello, make([]byte, max(0, ask.size-len(hello)))...)})
		}
	}
	s.tries++
	s.next = a.in(retryGap + time.Duration(s.tries)*10*time.Millisecond)
	return false
}

func (s *survey) sockets() (all []socketID) {
	for _, ask := range s.asks {
		if ask.hop.socket != mainSocket && !slices.Contains(all, ask.hop.socket) {
			all = append(all, ask.hop.socket)
		}
	}
	return all
}

// weigh takes a survey's verdict, and returns it unless it needs a second. A NAT that
// counts looks random when a new socket gets the port, and so the flows, of an old one.
func (m *machine) weigh(found mapping) mapping {
	earlier := m.place.nat
	if found.measured() {
		m.place.nat = found
	}
	if found.random() && earlier.kind == pb.PunchOffer_SEQUENTIAL {
		return mapping{}
	}
	return found
}

func (m *machine) closeSurvey(s *survey) {
	for _, socket := range s.sockets() {
		m.emit(closeSocket{socket})
	}
}

func (s *survey) mapping() mapping {
	if len(s.asks) == 0 { // it was called off
		return mapping{}
	}
	var seen []netip.AddrPort
	for _, ask := range s.asks[:mappingAsks] {
		seen = append(seen, ask.seen)
	}
	return classify(seen)
}

// classify names a mapping from where new flows were seen, in the order that
// they began. The first two are from one socket.
func classify(seen []netip.AddrPort) mapping {
	if seen[0].IsValid() && seen[0] == seen[1] {
		return mapping{kind: pb.PunchOffer_STABLE, addr: seen[0]}
	}
	if slices.Contains(seen, netip.AddrPort{}) {
		return mapping{}
	}
	last := seen[len(seen)-1]
	step, sign := 0, 1
	if last.Port() < seen[0].Port() {
		sign = -1
	}
	for i := 1; i < len(seen); i++ {
		stride := sign * (int(seen[i].Port()) - int(seen[i-1].Port()))
		if stride <= 0 || stride > maxStride {
			return mapping{kind: pb.PunchOffer_RANDOM, addr: last}
		}
		for stride != 0 { // the step divides every stride
			step, stride = stride, step%stride
		}
	}
	return mapping{kind: pb.PunchOffer_SEQUENTIAL, addr: last, step: sign * step}
}
