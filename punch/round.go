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
	// A round has swapLife and swapTrips round trips to swap Offers. Its Pings then
	// have easyLife or hardLife to get through.
	swapLife  = 4 * time.Second
	swapTrips = 3
	easyLife  = 700 * time.Millisecond
	hardLife  = 2 * time.Second
	// Where a NAT changes ports, an easy round works only if a side lets strangers in, or
	// by another network. That shows within the relay's round trip and hasteMargin.
	hasteMargin = 20 * time.Millisecond
	// A volley leaves at 1,000 Pings a second. A spray that has the budget to itself goes
	// twice as fast, and so wastes twice as many while the first answer is on its way.
	volleySize = 25
	volleyGap  = 25 * time.Millisecond
)

// A round is one attempt to punch. Both sides swap addresses, send openers that
// die just past their own NATs, and say so. Only then do real Pings leave: one
// that came early would take the port at a Linux router.
type round struct {
	id     uint64
	hard   bool
	ends   instant
	called bool // we began it

	stage  pb.PunchOffer_Stage
	ours   side
	addrs  []netip.AddrPort
	busy   bool
	theirs *pb.PunchOffer
	resend instant
	owed   bool // the peer waits for an Offer

	survey   *survey
	surveyed bool
	located  bool
	seenAt   []netip.AddrPort

	plan      plan
	obstacle  obstacle
	sockets   []socketID
	firstFire instant // 0 until the real Pings begin
	fired     int
	nextFire  instant
}

func (m *machine) beginRound(p *peer, id uint64, hard bool) {
	m.closeSpares(p) // a peer may never leave a pause between rounds
	r := &round{id: id, hard: hard, ends: m.now + swapLife + swapTrips*p.roundTrip(), surveyed: true, located: true}
	p.rounds.running, p.rounds.queued = r, false
	r.ours.noSpray, r.ours.thrifty = m.self.noSpray, true
	if m.onlyStreams() {
		r.ours.kind = pb.PunchOffer_NO_UDP
	}
	switch from := m.surveyLine(); {
	case !hard:
		p.rounds.stale = false
		r.addrs, r.sockets = m.candidates(), []socketID{mainSocket}
	case p.rounds.stale || !m.hasTurn(p):
		r.busy, r.ours.mapping = true, m.place.nat
	case from != nil && m.routerEntries.left(m.now) > mappingAsks:
		m.takeTurn(p)
		r.surveyed, r.located = false, false
		r.survey = m.startSurvey(from, func() {
			r.surveyed = true
			m.wake(p)
		})
		r.sockets = r.survey.sockets()[:1]
		p.spares = append(p.spares, r.survey.sockets()...)
		m.emit(locate{p.id})
	}
}

// stepRound moves r on, and reports whether it is still running.
func (m *machine) stepRound(p *peer, r *round, a *alarm) bool {
	if r.stage == pb.PunchOffer_PREPARING && r.surveyed && r.located {
		if r.survey != nil {
			r.ours.mapping = r.survey.found
			r.addrs = []netip.AddrPort{r.ours.addr}
		}
		m.allot(p, r)
		r.stage, r.resend = pb.PunchOffer_READY, 0
	}
	if r.stage == pb.PunchOffer_READY && r.theirs != nil && a.due(m.place.traceEnds) {
		m.open(p, r)
		r.stage, r.resend = pb.PunchOffer_OPENED, 0
	}
	if r.stage == pb.PunchOffer_OPENED && r.theirs.Stage >= pb.PunchOffer_OPENED {
		m.fire(p, r, a)
	}
	if !r.hard && r.ours.kind != pb.PunchOffer_NO_UDP {
		r.ours.mapping = m.place.nat
	}
	if unheard := r.theirs.GetSeen() < r.stage; r.stage > 0 && (unheard || r.owed) && a.due(r.resend) && p.current != nil {
		m.send(p, p.current.route, 0, wire.TypeOffer, &pb.Punch{Stamp: uint64(m.stamp()), Offer: r.offer(p.boot)})
		r.resend, r.owed = a.in(max(retryGap, p.roundTrip()*5/4)), false
	}
	if m.inVain(p, r, a) {
		r.ends = m.now
	}
	won := r.hard && p.goesDirect() && p.syn.path == nil
	calledOff := r.declined() && r.firing()
	return !won && !calledOff && !a.due(r.ends)
}

// roundTrip is that of the path that Offers take. A peer can stretch it only to answerLife.
func (p *peer) roundTrip() time.Duration {
	if p.current == nil {
		return 0
	}
	return p.current.rtt
}

func (r *round) firing() bool   { return r.firstFire > 0 }
func (r *round) declined() bool { return r.busy || r.theirs.GetBusy() }

// allot settles what a hard round may spend.
func (m *machine) allot(p *peer, r *round) {
	if !r.hard {
		return
	}
	r.ours.budget = m.entriesFor(p)
	if p.rounds.misses == 0 {
		r.ours.rivals = m.rivals(p)
	}
}

// inVain reports whether an easy round should make way for a hard one: a NAT changes
// ports, both sides have fired, and nothing has come through.
func (m *machine) inVain(p *peer, r *round, a *alarm) bool {
	ours, theirs := r.ours.mapping, p.rounds.theirs.mapping
	if r.hard || !r.firing() || r.theirs.Seen < pb.PunchOffer_OPENED ||
		!ours.varies() && !theirs.varies() || hopeless(ours, theirs) {
		return false
	}
	heard := func(pa *path) bool { return m.byHop[pa.hop] == pa }
	return !slices.ContainsFunc(p.paths, heard) && a.due(r.firstFire+p.roundTrip()+hasteMargin)
}

func (r *round) offer(toBoot uint64) *pb.PunchOffer {
	offer := &pb.PunchOffer{
		Round: r.id, ToBoot: toBoot, Hard: r.hard, Busy: r.busy,
		Stage: r.stage, Seen: r.theirs.GetStage(), WantsAnswer: r.theirs.GetSeen() < r.stage,
		Mapping: r.ours.kind, Step: int32(r.ours.step), Budget: uint32(r.ours.budget), NoSpray: r.ours.noSpray,
		Thrifty: r.ours.thrifty,
	}
	for _, addr := range r.addrs {
		encoded := wire.AddrOf(addr)
		offer.Addresses = append(offer.Addresses, encoded[:])
	}
	return offer
}

// offered returns those of the peer's addresses that are worth a datagram.
func (m *machine) offered(offer *pb.PunchOffer) (public, private []netip.AddrPort) {
	for _, raw := range offer.Addresses {
		if len(raw) != len(wire.Addr{}) {
			continue
		}
		switch addr := wire.Addr(raw).AddrPort(); {
		case !m.plausible(addr):
		case underlay.Public(addr.Addr()):
			public = append(public, addr)
		default:
			private = append(private, addr)
		}
	}
	return public, private
}

// open makes the plan, and sends its openers.
func (m *machine) open(p *peer, r *round) {
	public, private := m.offered(r.theirs)
	switch count := len(public) + len(private); {
	case r.hard && r.declined():
		m.passTurn(p)
	case r.hard:
		r.ours.budget = min(r.ours.budget, m.routerEntries.left(m.now)) // easy rounds have gone on meanwhile
		r.plan, r.obstacle = planHard(r.ours, r.theirSide(public), m.self.id.Compare(p.id) < 0, m.rand)
		if r.plan.flows() == 0 {
			m.passTurn(p)
		}
	case count <= m.routerEntries.left(m.now) && m.mayOffer(p, count):
		if theirs := slices.Concat(public, private); beyondIPv4(r.addrs, theirs) || beyondIPv4(theirs, r.addrs) {
			r.obstacle = noCommonFamily
		}
		r.plan = plan{sockets: 1, targets: public, open: true, probe: true}
		private = slices.DeleteFunc(private, func(addr netip.AddrPort) bool { return slices.Contains(m.place.local, addr) })
		m.routerEntries.spend(m.now, len(private)) // they may well lie beyond the router
		if p.rounds.theirs.varies() {
			m.routerEntries.spend(m.now, 1) // its Pings come from a port that we have not opened to
		}
		m.tryAt(p, private, probeTries/2)
	}
	for len(r.sockets) < r.plan.sockets {
		socket := m.newSocket()
		r.sockets, p.spares = append(r.sockets, socket), append(p.spares, socket)
	}
	if !r.plan.open {
		return
	}
	m.routerEntries.spend(m.now, r.plan.flows())
	for _, socket := range r.sockets {
		for _, target := range r.plan.targets {
			// An opener is a Ping, so that one that does arrive is of use.
			to := route{hop: hop{socket, target}}
			m.send(p, to, m.openerTTL(p.rounds.misses), wire.TypePing, m.question(p, to, 0))
		}
	}
}

// beyondIPv4 reports whether one node has only IPv6, and the other no public IPv6.
func beyondIPv4(one, other []netip.AddrPort) bool {
	is4 := func(addr netip.AddrPort) bool { return addr.Addr().Is4() }
	public6 := func(addr netip.AddrPort) bool { return !is4(addr) && underlay.Public(addr.Addr()) }
	return len(one) > 0 && !slices.ContainsFunc(one, is4) &&
		slices.ContainsFunc(other, is4) && !slices.ContainsFunc(other, public6)
}

// sideOf returns what an Offer says of its sender, but for the address.
func sideOf(offer *pb.PunchOffer) side {
	return side{
		mapping: mapping{kind: offer.Mapping, step: int(offer.Step)},
		budget:  int(min(offer.Budget, maxEntries)), noSpray: offer.NoSpray, thrifty: offer.Thrifty,
	}
}

// theirSide believes the peer's address only if a server sees the peer there.
// Otherwise a member could aim our spray at anyone.
func (r *round) theirSide(public []netip.AddrPort) side {
	theirs := sideOf(r.theirs)
	for _, addr := range public {
		if slices.ContainsFunc(r.seenAt, func(seen netip.AddrPort) bool { return seen.Addr() == addr.Addr() }) {
			theirs.addr = addr
		}
	}
	return theirs
}

// fire sends the real Pings.
func (m *machine) fire(p *peer, r *round, a *alarm) {
	if !r.firing() {
		r.firstFire = m.now
		life := easyLife
		if r.hard && r.plan.flows() > 0 {
			life = hardLife
		}
		r.ends = m.now + life + 2*p.roundTrip()
		if !r.hard {
			m.tryAt(p, m.self.hints(p.id), promotion)
			if !p.current.direct() && len(m.servers) > 1 {
				m.tryRelays(p, promotion) // another may be nearer
			}
		}
		if r.plan.probe {
			for _, target := range r.plan.targets {
				m.pathTo(p, route{hop: hop{r.sockets[0], target}}).probe(probeTries)
			}
		}
	}
	targets, total := r.plan.targets, r.plan.passes*len(r.plan.targets)
	hit := func(pa *path) bool { return pa.socket == r.sockets[0] && pa.replied > 0 }
	if r.fired == total || slices.ContainsFunc(p.paths, hit) || !a.due(r.nextFire) {
		return
	}
	count := min(volleySize, total-r.fired)
	if !r.plan.open {
		count = min(count, m.routerEntries.left(m.now))
		m.routerEntries.spend(m.now, count)
	}
	for range count {
		m.ping(p, route{hop: hop{r.sockets[0], targets[r.fired%len(targets)]}})
		r.fired++
	}
	gap := volleyGap
	if !r.plan.open && r.ours.rivals == 0 {
		gap /= 2
	}
	r.nextFire = a.in(gap)
}
