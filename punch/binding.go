package punch

import (
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire"
)

const (
	heartbeat = wire.HelloInterval - time.Second
	// An unanswered Hello is repeated after firstHelloGap, and then ever more
	// slowly. A nudge is heeded once in nudgeGap.
	firstHelloGap = 100 * time.Millisecond
	lastHelloGap  = 2 * time.Second
	nudgeGap      = 250 * time.Millisecond
	refusedGap    = 2 * lastHelloGap
	// After allLinesMisses in a row every line is tried, and after streamMisses a
	// stream is dialled, even beside another: one that has died says nothing.
	allLinesMisses = 2
	streamMisses   = 3
	// A node that UDP has served, and that has no use for the server just now, waits
	// for idleMisses: a crowd that dials whenever its server is late makes it later.
	idleMisses   = 7
	firstDialGap = time.Second
	lastDialGap  = 10 * time.Second
	// Where TCP has failed too, the server was probably down. Its UDP then gets a
	// headStart, or every node would greet its return with a TLS handshake.
	headStart = 500 * time.Millisecond
	// A node that has yet to see UDP work gives it only firstHeadStart.
	firstHeadStart = 200 * time.Millisecond
	// Loss is over when so many more Hellos are answered at the first try.
	cleanHellos = 2
	lookupGap   = 2 * time.Second
	maxLines    = 16
	maxAsked    = 64
)

// A server is our standing with one rendezvous. Hellos keep one of its lines
// bound to our ID, and QUIC and relay frames take that line.
type server struct {
	id        identity.ID
	key       [32]byte
	hasStream bool
	conn      *Server

	lines     []*line
	bound     *line
	binding   uint64
	features  wire.Features
	boundSeq  uint64
	boundAt   instant // when it last began to work
	confirmed instant
	refused   instant // when it last answered a Hello that should have bound, and did not
	udpWorked bool    // the last binding on this network was by UDP

	asked      []askedHello
	lastHello  instant
	nextHello  instant
	misses     int
	repeating  bool // the rendezvous client has had to repeat itself
	unproven   int  // clean Hellos still needed since then
	nextLookup instant
	resolving  bool
	dialing    bool
	nextDial   instant
	dialAt     instant // of a dial that waits out UDP's head start, or 0
	dials      int
}

// A line is one way to a server: a UDP address, or a stream.
type line struct {
	hop
	stream   bool
	cookie   wire.MAC
	observed netip.AddrPort
	other    uint16 // the server's second port
	answered instant
	rtt      time.Duration
}

type askedHello struct {
	wire.Hello
	line *line
}

// rank prefers IPv4, where the Hellos also hold the mapping that peers use.
func (l *line) rank() int {
	switch {
	case l.stream:
		return 2
	case l.addr.Addr().Is6():
		return 1
	}
	return 0
}

func (s *server) working() bool { return s.bound != nil && s.misses <= allLinesMisses }

// refusing reports whether the server's last word, and a recent one, was a refusal.
func (s *server) refusing() bool {
	return s.refused > s.confirmed && s.lastHello-s.refused < 3*lastHelloGap
}

func (s *server) byStream() bool { return s.bound != nil && s.bound.stream }

func (s *server) nearer(other *server) bool {
	if s.working() != other.working() {
		return s.working()
	}
	return s.bound.rtt < other.bound.rtt
}

// outranked reports whether a better line than l has just answered.
func (s *server) outranked(l *line, now instant) bool {
	return slices.ContainsFunc(s.lines, func(other *line) bool {
		return other.rank() < l.rank() && other.answered != 0 && now-other.answered < answerLife
	})
}

// contested reports whether a later Hello may have moved the binding to another
// line. Its answer may never come, as when that line is a stream that we close.
func (s *server) contested() bool {
	return slices.ContainsFunc(s.asked, func(h askedHello) bool {
		return h.Seq > s.boundSeq && h.line != s.bound && h.Flags&wire.HelloBind != 0
	})
}

// nudge brings the next Hello forward.
func (s *server) nudge() { s.nextHello = min(s.nextHello, s.lastHello+nudgeGap) }

// hurry tries everything at once. A stream seldom outlives a move.
func (s *server) hurry(moved bool) {
	s.nextHello, s.nextLookup, s.nextDial, s.dialAt, s.dials = 0, 0, 0, 0, 0
	s.udpWorked = false // another network may give out the same address
	s.dialing = false   // a dial from the old one would hang
	if s.byStream() && (moved || !s.working()) {
		s.misses = streamMisses
	} else {
		s.misses = min(s.misses, 1)
	}
}

// dialGap grows only for a node that can expect to come back by UDP.
func (s *server) dialGap() time.Duration {
	if s.udpWorked {
		return doubled(firstDialGap, s.dials, lastDialGap)
	}
	return firstDialGap
}

func (m *machine) needsStream(s *server) bool {
	switch {
	case s.misses < allLinesMisses:
		return false
	case s.misses < streamMisses:
		return m.lostUDP(s)
	case s.misses >= idleMisses || !s.udpWorked:
		return true
	}
	for _, p := range m.peers {
		if m.inUse(p) && !p.goesDirect() {
			return true
		}
	}
	return false
}

// lostUDP reports whether a direct path has fallen silent together with s. The
// fault is then more likely our network's than the server's.
func (m *machine) lostUDP(s *server) bool {
	if s.bound == nil || s.byStream() {
		return false
	}
	for _, p := range m.peers {
		if m.active(p) && p.current.direct() && (!p.current.proven() || p.check.interrupted()) {
			return true
		}
	}
	return false
}

func (m *machine) stepServer(s *server, a *alarm) {
	if s.bound != nil && a.due(s.confirmed+wire.BindingLife) {
		m.unbind(s)
	}
	if s.dialAt != 0 && a.due(s.dialAt) {
		s.dialAt, s.dialing = 0, true
		m.emit(dial{s, m.newSocket()})
	}
	if !a.due(s.nextHello) {
		return
	}
	if !s.working() && !s.resolving && m.now >= s.nextLookup {
		s.resolving, s.nextLookup = true, m.now+doubled(lookupGap, s.misses/4, time.Minute)
		m.emit(resolve{s})
	}
	if s.hasStream && !s.dialing && m.now >= s.nextDial && m.needsStream(s) {
		s.nextDial = m.now + s.dialGap()
		if s.dials++; s.dials == 1 {
			s.dialing = true
			m.emit(dial{s, m.newSocket()})
		} else {
			s.dialAt = a.in(headStart)
		}
	}
	s.misses++
	for _, l := range s.lines {
		if l == s.bound || !s.working() || l.rank() < s.bound.rank() {
			m.hello(s, l, l == s.bound)
		}
	}
	gap := doubled(firstHelloGap, s.misses-1, lastHelloGap)
	if s.bound != nil {
		gap += s.bound.rtt
	}
	s.lastHello, s.nextHello = m.now, a.in(m.jitter(gap))
}

func (m *machine) hello(s *server, l *line, bind bool) {
	h := wire.Hello{Nonce: m.rand.Uint64(), Node: m.self.id, Seq: uint64(m.stamp())}
	if bind {
		h.Flags, h.Boot, h.Cookie = wire.HelloBind, m.self.boot, l.cookie
		h.MAC = h.Sum(s.key)
	}
	s.asked = append(s.asked[max(0, len(s.asked)-maxAsked):], askedHello{h, l})
	m.emit(transmit{hop: l.hop, datagram: h.Marshal()})
}

// onHelloBack takes a HelloBack. Only its nonce says whom it is from: a server
// with several addresses may answer from another.
func (m *machine) onHelloBack(back wire.HelloBack) {
	for _, sv := range m.surveys {
		sv.take(back)
	}
	for _, s := range m.servers {
		if i := slices.IndexFunc(s.asked, func(h askedHello) bool { return h.Nonce == back.Nonce }); i >= 0 {
			asked := s.asked[i]
			s.asked = slices.Delete(s.asked, i, i+1)
			if m.now-instant(asked.Seq) < answerLife && slices.Contains(s.lines, asked.line) {
				m.helloAnswered(s, asked, back)
			}
		}
	}
}

func (m *machine) helloAnswered(s *server, asked askedHello, back wire.HelloBack) {
	l, observed := asked.line, back.Observed.AddrPort()
	l.cookie, l.other, l.answered, l.rtt = back.Cookie, back.OtherPort, m.now, max(m.now-instant(asked.Seq), 1)
	if !l.stream {
		s.dialAt = 0
		m.sawSelf(observed, l.addr)
		if observed != l.observed {
			l.observed = observed
			m.candidatesChanged()
			m.retryRelays()
		}
	}
	switch {
	case back.Binding != 0 && asked.Flags&wire.HelloBind != 0:
		if asked.Seq > s.boundSeq {
			lossy := s.lostBefore(asked)
			s.boundSeq, s.features = asked.Seq, back.Features
			m.bind(s, l, back.Binding)
			m.watchLoss(s, lossy)
		}
	case asked.Cookie == back.Cookie: // refused, so wait for the next beat
		s.refused = m.now
		if s.boundAt != 0 && s.misses > 0 { // it has restarted, and a whole crowd is asking
			s.nextHello = max(s.nextHello, m.now+m.jitter(refusedGap))
		}
		s.nextDial = max(s.nextDial, m.now+lastDialGap) // a busy server is as busy by TCP
	case l == s.bound || !s.working() || l.rank() < s.bound.rank():
		m.hello(s, l, true)
	}
}

// lostBefore reports whether h has overtaken a Hello, which a server that is only
// slow would have answered first.
func (s *server) lostBefore(h askedHello) bool {
	return slices.ContainsFunc(s.asked, func(earlier askedHello) bool {
		return s.boundSeq < earlier.Seq && earlier.Seq < h.Seq && (earlier.line == h.line || earlier.line == s.bound)
	})
}

// watchLoss keeps up the Hellos while loss troubles the rendezvous client, to tell
// it when the loss is over.
func (m *machine) watchLoss(s *server, lossy bool) {
	switch {
	case lossy && s.repeating:
		s.unproven = cleanHellos
	case s.unproven == 0:
		return
	default:
		s.unproven--
	}
	if s.unproven > 0 {
		s.nextHello = m.now + m.jitter(firstHelloGap)
		return
	}
	s.repeating = false
	m.emit(mended{s})
}

func (m *machine) bind(s *server, l *line, binding uint64) {
	news := !s.working() || s.binding != binding
	if s.byStream() && !l.stream {
		m.udpReturned(l.observed)
	}
	if news {
		s.boundAt = m.now
	}
	s.bound, s.confirmed, s.misses, s.dials = l, m.now, 0, 0
	s.nextHello, s.udpWorked = m.now+m.jitter(heartbeat), !l.stream
	if m.now-s.boundAt < answerLife && s.outranked(l, m.now) || s.contested() {
		s.nudge() // lines that are tried together bind in any order
	}
	if s.binding != binding {
		s.binding, s.repeating, s.unproven = binding, false, 0
		m.emit(rebound{s, binding})
	}
	m.dropLines(s, func(other *line) bool { return other.stream && other != l })
	if news {
		m.retryRelays()
		for _, p := range m.peers {
			m.searchAfresh(p)
		}
	}
}

func (m *machine) unbind(s *server) {
	s.bound, s.binding = nil, 0
	m.emit(rebound{s, 0})
	m.dropLines(s, func(l *line) bool { return l.stream })
}

func (m *machine) dropLines(s *server, unwanted func(*line) bool) {
	m.rerouted = true
	s.lines = slices.DeleteFunc(s.lines, func(l *line) bool {
		if !unwanted(l) {
			return false
		}
		if l.stream {
			m.emit(closeSocket{l.socket})
		}
		if l == s.bound {
			s.bound = nil // the binding may yet move to another line
		}
		return true
	})
}

func (m *machine) addLine(s *server, l *line) {
	s.lines, m.rerouted = append(s.lines, l), true
	m.hello(s, l, false)
}

// resolved takes a server's UDP addresses. A failed lookup keeps the old ones.
func (m *machine) resolved(s *server, addrs []netip.AddrPort) {
	s.resolving = false
	if s.hasStream && s.dials == 0 && s.boundAt == 0 && !slices.ContainsFunc(m.servers, func(s *server) bool { return s.udpWorked }) {
		s.dials, s.dialAt, s.nextDial = 1, m.now+firstHeadStart, m.now+firstDialGap
	}
	if len(addrs) == 0 {
		return
	}
	m.dropLines(s, func(l *line) bool { return !l.stream && l != s.bound && !slices.Contains(addrs, l.addr) })
	for _, addr := range addrs {
		if at := (hop{mainSocket, addr}); s.lineAt(at) == nil && len(s.lines) < maxLines {
			m.addLine(s, &line{hop: at})
		}
	}
}

// dialed takes the outcome of a dial.
func (m *machine) dialed(s *server, socket socketID, ok bool) {
	s.dialing = false
	switch {
	case !ok:
	case s.working() || !slices.Contains(m.servers, s):
		m.emit(closeSocket{socket})
	default:
		m.dropLines(s, func(l *line) bool { return l.stream && l != s.bound })
		s.nextDial = max(s.nextDial, m.now+firstDialGap) // time for it to bind
		m.addLine(s, &line{hop: hop{socket: socket}, stream: true})
		s.nudge()
	}
}

// hungUp takes the end of a stream.
func (m *machine) hungUp(s *server, socket socketID) {
	if s.bound != nil && s.bound.socket == socket {
		s.nextHello, s.misses = 0, streamMisses
	}
	m.dropLines(s, func(l *line) bool { return l.socket == socket })
}

func (s *server) lineAt(at hop) *line {
	for _, l := range s.lines {
		if l.socket == at.socket && (l.stream || l.addr == at.addr) {
			return l
		}
	}
	return nil
}

// serverAt prefers the server that bound us last, since one that was rebuilt with
// a new key shares its address with its former self.
func (m *machine) serverAt(at hop) (found *server) {
	for _, s := range m.servers {
		if s.lineAt(at) != nil && (found == nil || s.confirmed > found.confirmed) {
			found = s
		}
	}
	return found
}

func (m *machine) removeServer(s *server) {
	m.unbind(s)
	m.servers = slices.DeleteFunc(m.servers, func(other *server) bool { return other == s })
	m.dropPathsBy(route{relay: s})
}
