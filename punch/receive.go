package punch

import (
	"net/netip"

	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

const (
	// spareReadSize is the buffer of a spare socket until a peer is heard on it.
	spareReadSize = 2048
	// fullReadSize lets short reads be gathered into a run of 48 KiB.
	fullReadSize = 48<<10 + underlay.ReadSize
	// maxJunk bounds a receiver's junk. From half of it up, junk is what fills the socket.
	maxJunk = 128
)

// A backlogConn is a socket that can tell what waits in it.
type backlogConn interface {
	// ReadWaiting is Read, but returns nothing rather than block.
	ReadWaiting(b []byte) (n, segment int, from netip.AddrPort)
	// Crowded reports whether the reader is so far behind that the socket may overflow.
	Crowded() bool
}

// A receiver reads one socket, and sorts what comes by its first byte.
type receiver struct {
	*Socket
	socket socketID
	buffer []byte
	// shedding drops sealed packets, which take far longer to open than to read. Else
	// a flood of them would crowd out Pings and links, and the path would be given up.
	shedding bool
	// junk is by how much refused datagrams have lately outnumbered sealed ones. Shedding
	// would not help against those, and would let a stranger stop every packet.
	junk int

	// Data is handed on in runs that came by one path.
	from   hop
	path   *path
	run    [][]byte
	joined []*buffer // the datagrams of the run that came in pieces

	transit transit
}

// receive reads conn until it is closed.
func (s *Socket) receive(socket socketID, conn underlay.Conn, size int) {
	r := receiver{Socket: s, socket: socket, buffer: make([]byte, size)}
	backlog, _ := conn.(backlogConn)
	for {
		n, segment, from, err := conn.Read(r.buffer)
		if err != nil {
			return
		}
		r.shedding = backlog != nil && backlog.Crowded()
		for rest := r.buffer; n > 0; n, segment, from = backlog.ReadWaiting(rest) {
			if r.from != (hop{socket, from}) {
				r.flush()
				r.from = hop{socket, from}
			}
			for datagram := range underlay.Datagrams(rest[:n], segment) {
				r.sort(r.from, datagram)
			}
			gathered := len(r.run) + len(r.transit.frames)
			if rest = rest[n:]; backlog == nil || gathered == 0 || gathered >= underlay.MaxSegments || len(rest) < underlay.ReadSize {
				break
			}
		}
		r.flush()
	}
}

// byCurrentPath reports whether data has come by a peer's current path, and makes that r's.
func (r *receiver) byCurrentPath(how arrival) bool {
	w := r.ways.Load().from.Get(how)
	if w == nil {
		return false
	}
	r.flush()
	r.path = w.back
	return true
}

func (r *receiver) sort(from hop, datagram []byte) {
	switch kind := wire.Type(datagram[0]); {
	case kind == wire.TypeRelay:
		r.relayed(from, datagram)
	case kind == wire.TypeForward:
		r.forward(datagram)
	case kind == wire.TypeHelloBack:
		if back, ok := wire.ParseHelloBack(datagram); ok {
			r.do(func(m *machine) { m.onHelloBack(back) })
		}
	case isMessage(kind):
		r.message(route{hop: from}, datagram)
	case r.path.direct() || r.byCurrentPath(arrival{hop: from}):
		r.data(datagram)
	default:
		r.mu.RLock()
		pa, server := r.machine.byHop[from], r.machine.serverAt(from)
		r.mu.RUnlock()
		switch {
		case server != nil:
			server.conn.deliver(datagram)
		case pa != nil:
			r.flush()
			r.path = pa
			r.data(datagram)
		default:
			r.drop(tally.UnknownSender)
		}
	}
}

func (r *receiver) relayed(from hop, frame []byte) {
	tag, payload, ok := wire.ParseRelay(frame)
	if !ok {
		r.drop(tally.BadDatagram)
		return
	}
	control := isMessage(wire.Type(payload[0]))
	if !control && (r.path != nil && r.path.relayed() && wire.TagOf(r.path.peer.id) == tag || r.byCurrentPath(arrival{from, true, tag})) {
		r.data(payload)
		return
	}
	r.flush()
	r.mu.RLock()
	via, p := r.machine.relayAt(from), r.machine.byTag[tag]
	if via.relayed() && p != nil && !control {
		r.path = p.find(via)
	}
	r.mu.RUnlock()
	switch {
	case !via.relayed(), p == nil && !control:
		r.drop(tally.UnknownSender)
	case control:
		r.message(via, payload)
	case r.path != nil:
		r.data(payload)
	default: // it has moved to a relay that we had forgotten
		r.do(func(m *machine) { r.path = m.pathTo(p, via) })
		if r.path != nil {
			r.data(payload)
		}
	}
}

func (r *receiver) data(datagram []byte) {
	if wire.Type(datagram[0]) == wire.TypeFragment {
		whole := r.path.peer.flow.fragments.join(datagram, r.config.Counters)
		if whole == nil {
			return
		}
		r.joined, datagram = append(r.joined, whole), whole.bytes
	}
	switch kind := wire.Type(datagram[0]); {
	case kind.WireGuard() && r.sheds():
		r.config.Counters.Drop(tally.SocketFull, 1)
	case kind.WireGuard() || kind.QUIC():
		r.run = append(r.run, datagram)
	default:
		r.drop(tally.BadDatagram)
	}
}

// sheds notes a sealed packet, and reports whether to drop it.
func (r *receiver) sheds() bool {
	r.junk = max(r.junk-1, 0)
	return r.shedding && r.junk < maxJunk/2
}

func (r *receiver) drop(why tally.Reason) {
	r.junk = min(r.junk+1, maxJunk)
	r.config.Counters.Drop(why, 1)
}

func (r *receiver) flush() {
	r.passOn()
	if len(r.run) > 0 {
		r.path.peer.flow.count(&r.config.Counters.Path(r.path.relayed()).Rx, r.run)
		r.config.Deliver(r.path.peer.id, r.run)
		r.path.heard.Store(int64(r.now()))
		r.noteData(r.path.peer)
	}
	for _, whole := range r.joined {
		whole.free()
	}
	r.path, r.run, r.joined = nil, r.run[:0], r.joined[:0]
}

// message hands a Ping or its kin to the machine, if it is authentic.
func (r *receiver) message(via route, datagram []byte) {
	r.flush()
	msg, ok := parseMessage(datagram)
	if !ok {
		r.drop(tally.BadDatagram)
		return
	}
	if r.shuns(msg.from) {
		r.drop(tally.UnknownSender)
		return
	}
	r.mu.RLock()
	p := r.machine.peers[msg.from]
	r.mu.RUnlock()

	var key [32]byte
	if p != nil {
		key, ok = p.key, r.verify(datagram, p.key)
	} else {
		key, ok = r.admit(via, msg, datagram)
	}
	if !ok {
		r.drop(tally.Unauthentic)
		return
	}
	var restarted bool
	r.do(func(m *machine) {
		p := m.addPeer(msg.from, key)
		before := p.restarts
		m.receive(p, via, msg)
		restarted = p.restarts > before
	})
	// Called here, it comes before any data from the new start.
	if restarted && r.config.Restarted != nil {
		r.config.Restarted(msg.from)
	}
	if len(r.buffer) < fullReadSize {
		r.buffer = make([]byte, fullReadSize)
	}
}

// admit decides on the first message from a peer. It keeps nothing, and spends a
// key agreement only at a bounded rate, which junk at the port cannot take from
// peers that come through a server.
func (r *receiver) admit(via route, msg message, datagram []byte) (key [32]byte, ok bool) {
	pass := msg.body.Pass
	question := msg.kind == wire.TypePing || msg.kind == wire.TypeSyn
	if !question || msg.from == r.config.Key.ID() || len(pass) == 0 && !r.config.Admit(msg.from, nil) {
		return key, false
	}
	limit := r.newcomers.direct
	if via.relayed() {
		limit = r.newcomers.relayed
	}
	if !limit.Allow() {
		return key, false
	}
	key, err := r.config.Key.Agree(messagePurpose, msg.from)
	return key, err == nil && r.verify(datagram, key) && (len(pass) == 0 || r.config.Admit(msg.from, pass))
}

func (r *receiver) verify(datagram []byte, key [32]byte) bool {
	return authentic(datagram, key, r.config.Session, r.config.Key.ID())
}
