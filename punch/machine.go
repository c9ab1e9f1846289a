package punch

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

// The machine makes every decision about paths. Its owner sets now, calls the
// method for an event, calls advance, and performs the effects.
type machine struct {
	self    self
	place   place
	rand    *rand.Rand
	now     instant
	effects []effect

	servers []*server
	relays  []*relayMember
	peers   map[identity.ID]*peer
	holds   map[identity.ID]int
	agenda  agenda
	// changed are the peers whose way may differ since the owner last looked. With
	// rerouted, anyone's may.
	changed  []*peer
	rerouted bool
	// byTag and byHop tell whom a datagram of data is from.
	byTag map[wire.Tag]*peer
	byHop map[hop]*path

	surveys       []*survey
	routerEntries budget
	quotas        map[identity.ID]*quota
	hardWith      *peer    // hard rounds run one at a time
	won           []wonHop // oldest first
	second        secondPort
	nextStandby   instant
	lastSocket    socketID
	lastStamp     instant
}

// self is what does not change while a node runs.
type self struct {
	id      identity.ID
	session identity.Session
	boot    uint64
	secret  [32]byte // keys the tokens of our questions
	pass    []byte
	noSpray bool
	hints   func(identity.ID) []netip.AddrPort
	// tunneled reports whether an address lies inside the virtual network.
	tunneled func(netip.Addr) bool
	counters *tally.Counters
}

func newMachine(me self, seed [32]byte) *machine {
	source := rand.NewChaCha8(seed)
	_, _ = source.Read(me.secret[:]) // never fails
	me.boot = source.Uint64() | 1
	return &machine{
		self:  me,
		rand:  rand.New(source),
		now:   clockStart,
		peers: map[identity.ID]*peer{},
		holds: map[identity.ID]int{},
		byTag: map[wire.Tag]*peer{},
		byHop: map[hop]*path{},

		quotas: map[identity.ID]*quota{},
	}
}

// advance does whatever is due, and returns when to call it again.
func (m *machine) advance() instant {
	all := alarm{m.now, never}
	m.surveys = slices.DeleteFunc(m.surveys, func(s *survey) bool { return m.stepSurvey(s, &all) })
	m.stepStandby(&all)
	m.stepPeers(&all)
	m.stepWon(&all)
	for _, s := range m.servers { // last, because peers nudge them
		m.stepServer(s, &all)
	}
	return all.next
}

func (m *machine) emit(e effect) { m.effects = append(m.effects, e) }

func (m *machine) newSocket() socketID {
	m.lastSocket++
	return m.lastSocket
}

// stamp returns the time, nudged so that no two stamps are the same.
func (m *machine) stamp() instant {
	m.lastStamp = max(m.lastStamp+1, m.now)
	return m.lastStamp
}

// jitter returns between 0.85 and 1 times d.
func (m *machine) jitter(d time.Duration) time.Duration {
	return d - time.Duration(m.rand.Int64N(int64(d)*15/100+1))
}

// send seals a message to p and puts it on a route.
func (m *machine) send(p *peer, r route, ttl int, kind wire.Type, body *pb.Punch) {
	datagram := message{kind, m.self.id, m.self.boot, body}.seal(p.key, m.self.session, p.id)
	to, ok := r.firstHop()
	if !ok {
		return
	}
	if r.relayed() {
		tag := wire.TagOf(p.id)
		datagram = slices.Concat([]byte{byte(r.header())}, tag[:], datagram)
	}
	m.emit(transmit{to, ttl, datagram})
}

// question returns the body of a Ping or a Syn. Its answer can be checked with
// no record of the question, so a spray keeps no state.
func (m *machine) question(p *peer, r route, size int) *pb.Punch {
	body := &pb.Punch{Stamp: uint64(m.stamp()), Size: uint32(size), Pass: m.self.pass}
	body.Token = m.token(p, r, body)
	return body
}

// answerLife is how long a question may wait for its answer.
const answerLife = 5 * time.Second

// answers reports whether body echoes a fresh question that we put on r.
func (m *machine) answers(p *peer, r route, body *pb.Punch) bool {
	return body.Token == m.token(p, r, body) && m.now-instant(body.Stamp) < answerLife
}

func (m *machine) token(p *peer, r route, body *pb.Punch) uint64 {
	var relay identity.ID
	if r.relay != nil {
		relay = r.relay.id
	} else if r.member != nil {
		relay = r.member.id
	}
	addr := wire.AddrOf(r.addr)
	numbers := binary.BigEndian.AppendUint64(nil, uint64(r.socket))
	numbers = binary.BigEndian.AppendUint64(numbers, body.Stamp)
	numbers = binary.BigEndian.AppendUint32(numbers, body.Size)
	mac := wire.Sum(m.self.secret, p.id[:], relay[:], addr[:], numbers)
	return binary.BigEndian.Uint64(mac[:])
}

func (m *machine) ping(p *peer, r route) { m.send(p, r, 0, wire.TypePing, m.question(p, r, 0)) }

// mayAnswer reports whether a path to p may run by h. Any socket but the port
// and p's own spares may have been closed, and an answer would open it again.
func (m *machine) mayAnswer(p *peer, h hop) bool {
	return (h.socket == mainSocket || slices.Contains(p.spares, h.socket)) && !m.self.tunneled(h.addr.Addr())
}

// receive takes an authentic message from p.
func (m *machine) receive(p *peer, r route, msg message) {
	if !r.relayed() && !m.mayAnswer(p, r.hop) || m.silenced(p, msg.boot) {
		return
	}
	m.wake(p)
	p.lastMessage = m.now
	echo := &pb.Punch{Stamp: msg.body.Stamp, Token: msg.body.Token, Size: msg.body.Size}
	switch msg.kind {
	case wire.TypePing:
		m.send(p, r, 0, wire.TypePingBack, echo)
		m.askedOn(p, r, msg.boot)
	case wire.TypeSyn:
		m.send(p, r, 0, wire.TypeSynAck, echo)
		if pa := m.askedOn(p, r, msg.boot); pa != nil && msg.boot == p.boot {
			m.onSyn(p, pa, instant(msg.body.Stamp))
		}
	case wire.TypePingBack:
		if m.answers(p, r, msg.body) && m.proveBoot(p, msg.boot, instant(msg.body.Stamp)) {
			m.onPingBack(p, r, instant(msg.body.Stamp), int(msg.body.Size))
		}
	case wire.TypeSynAck:
		if m.answers(p, r, msg.body) {
			m.onSynAck(p, r, instant(msg.body.Stamp))
		}
	case wire.TypeOffer:
		if msg.boot == p.boot && msg.body.Offer.GetToBoot() == m.self.boot {
			m.onOffer(p, instant(msg.body.Stamp), msg.body.Offer)
		}
	}
}
