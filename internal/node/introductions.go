package node

import (
	"context"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/pb"
	"tunneld/internal/quota"
	"tunneld/punch"
)

const (
	// maxIntroducedAddrs bounds the addresses in a Seek or a Sighting.
	maxIntroducedAddrs = 8
	// One member may ask for seekBurst introductions, then seekRate a second.
	seekBurst, seekRate = 64, 8

	// hostHeartbeat keeps the link to the host from closing as idle.
	hostHeartbeat = 20 * time.Second
	// The wait before trying the host again doubles between these.
	minHostRetry, maxHostRetry = 250 * time.Millisecond, 2 * time.Second
)

// introductions stand in for a rendezvous in a session that has none. Members
// stay linked to the host, which tells them where it sees each other.
type introductions struct {
	*core
	socket  *punch.Socket
	control *control
	paces   quota.Rates[identity.ID]
}

func (c *core) serverless() bool { return len(c.ledger.current().Servers()) == 0 }

// stayWithHost keeps a conversation with the host while the session has no
// servers, since news of the roster has no other way to arrive.
func (in *introductions) stayWithHost(ctx context.Context) {
	retry := minHostRetry
	for !in.hosting() && ctx.Err() == nil {
		if r, changed := in.ledger.watch(); len(r.Servers()) > 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		if conv, err := in.control.connect(ctx, in.host); err == nil {
			in.keepAlive(ctx, conv)
			retry = minHostRetry
		}
		pause(ctx, retry)
		retry = min(2*retry, maxHostRetry)
	}
}

func (in *introductions) keepAlive(ctx context.Context, conv *conversation) {
	for in.serverless() {
		select {
		case <-time.After(hostHeartbeat):
			conv.post(&pb.Control{})
		case <-conv.tasks.ctx.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// seek asks the host for an introduction, which comes as a Sighting. Only a link
// is cause for one, or two members that cannot meet would keep each other trying.
func (in *introductions) seek(peer identity.ID) {
	if !in.serverless() || in.hosting() || peer == in.host {
		return
	}
	in.tasks.start(func(ctx context.Context) {
		if !in.control.transport.paths.held(peer) || in.socket.Path(peer).Kind == punch.Direct {
			return
		}
		in.showSelf()
		if conv, err := in.control.connect(ctx, in.host); err == nil {
			conv.post(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: peer[:], Addrs: formatAddrs(in.socket.Private())}}})
		}
	})
}

// showSelf pings the host at all its addresses. The path in use shows it only
// one of ours, which may be of an IP version that the peer lacks.
func (in *introductions) showSelf() {
	in.socket.Greet(in.host, in.control.transport.book.hints(in.host)...)
}

func (in *introductions) topic(conv *conversation) func(*pb.Control) {
	return func(m *pb.Control) {
		if seek := m.GetSeek(); seek != nil && in.hosting() && in.paces.Allow(conv.peer, seekRate, seekBurst) {
			in.introduce(conv, seek)
		}
		if sighting := m.GetSighting(); sighting != nil && conv.peer == in.host {
			peer, err := identity.IDFromBytes(sighting.GetPeer())
			if err == nil && peer != in.self && isMember(in.ledger.current(), peer) {
				in.socket.Greet(peer, parseAddrs(sighting.GetAddrs())...)
				in.showSelf()
			}
		}
	}
}

// introduce tells both members at once, so that each opens its NAT to the other.
func (in *introductions) introduce(asker *conversation, seek *pb.Seek) {
	peer, err := identity.IDFromBytes(seek.GetPeer())
	if err != nil {
		return
	}
	if sought := in.control.with(peer); sought != nil && sought != asker {
		sought.post(in.sighting(asker.peer, parseAddrs(seek.GetAddrs())))
		asker.post(in.sighting(sought.peer, nil))
	}
}

func (in *introductions) sighting(peer identity.ID, private []netip.AddrPort) *pb.Control {
	sighting := &pb.Sighting{Peer: peer[:], Addrs: formatAddrs(append(in.socket.Seen(peer), private...))}
	return &pb.Control{Body: &pb.Control_Sighting{Sighting: sighting}}
}

func formatAddrs(addrs []netip.AddrPort) (texts []string) {
	for _, addr := range addrs[:min(len(addrs), maxIntroducedAddrs)] {
		texts = append(texts, addr.String())
	}
	return texts
}

func parseAddrs(texts []string) (addrs []netip.AddrPort) {
	for _, text := range texts[:min(len(texts), maxIntroducedAddrs)] {
		if addr, err := netip.ParseAddrPort(text); err == nil && addr.Addr().IsGlobalUnicast() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
