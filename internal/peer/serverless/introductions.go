// Package serverless finds members when no rendezvous can: in a session that has
// none, and while none of its servers answers.
package serverless

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/ledger"
	"tunneld/internal/wire/pb"
	"tunneld/punch"
)

const (
	// maxIntroducedAddrs bounds the addresses in a Seek or a Sighting.
	maxIntroducedAddrs = 8
	// One member may ask for seekBurst introductions, then seekRate a second.
	seekBurst, seekRate = 64, 8

	// A relay is sought relayBurst times, then once each relayGap. That outlasts the search
	// which an introduction starts, so one that cannot be met is not sought for ever.
	relayBurst, relayGap = 3, 15 * time.Second

	// hostHeartbeat keeps the link to the host from closing as idle.
	hostHeartbeat = 20 * time.Second
	// The wait before trying the host again doubles between these.
	minHostRetry, maxHostRetry = 250 * time.Millisecond, 2 * time.Second
)

// Config is what a Finder needs.
type Config struct {
	Roster    ledger.View
	Transport *transport.Transport
	Control   control.Dialer
	Tasks     *task.Group
}

// A Finder stands in for a rendezvous. In a session that has none, members stay
// linked to the host, which tells them where it sees each other and who is online.
type Finder struct {
	Config
	started time.Time
	paces   quota.Rates[identity.ID]
	relays  quota.Rates[identity.ID]

	mu   sync.Mutex
	call *rollCall // nil unless someone has asked
}

// Start returns a Finder that is at work.
func Start(cfg Config) *Finder {
	f := &Finder{Config: cfg, started: time.Now()}
	cfg.Transport.OnSeek(f.seek)
	cfg.Tasks.Go(f.stayWithHost)
	cfg.Tasks.Go(f.askAround)
	return f
}

// Topic is that of introductions and roll calls.
func (f *Finder) Topic(conv *control.Conversation) func(*pb.Control) {
	return func(m *pb.Control) {
		f.hearIntroduction(conv, m)
		f.hearRollCall(conv, m)
	}
}

// stayWithHost keeps a conversation with the host while the session has no
// servers, since news of the roster has no other way to arrive.
func (f *Finder) stayWithHost(ctx context.Context) {
	retry := minHostRetry
	for !ledger.Hosting(f.Roster) && ctx.Err() == nil {
		if r, changed := f.Roster.Watch(); len(r.Servers()) > 0 {
			select {
			case <-changed:
			case <-ctx.Done():
			}
			continue
		}
		if conv, err := f.Control.Connect(ctx, f.Roster.Host()); err == nil {
			f.keepAlive(ctx, conv)
			retry = minHostRetry
		}
		task.Sleep(ctx, retry)
		retry = min(2*retry, maxHostRetry)
	}
}

func (f *Finder) keepAlive(ctx context.Context, conv *control.Conversation) {
	for f.Roster.Current().Serverless() {
		select {
		case <-time.After(hostHeartbeat):
			conv.Post(&pb.Control{})
		case <-conv.Tasks.Context().Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// seek asks the host for an introduction, which comes as a Sighting. Only a link or a
// relay is cause for one, or two members that cannot meet would keep each other trying.
func (f *Finder) seek(peer identity.ID) {
	if !f.Roster.Current().Serverless() || ledger.Hosting(f.Roster) || peer == f.Roster.Host() {
		return
	}
	f.Tasks.Go(func(ctx context.Context) {
		if f.Transport.Socket.Path(peer).Kind == punch.Direct || !f.Transport.Linking(peer) && !f.maySeekRelay(peer) {
			return
		}
		f.showSelf()
		if conv, err := f.Control.Connect(ctx, f.Roster.Host()); err == nil {
			conv.Post(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: peer[:], Addrs: formatAddrs(f.Transport.Socket.Private())}}})
		}
	})
}

func (f *Finder) maySeekRelay(peer identity.ID) bool {
	return f.Roster.Current().Relay(peer) != nil && f.relays.Allow(peer, rate.Every(relayGap), relayBurst)
}

// showSelf pings the host at all its addresses. The path in use shows it only
// one of ours, which may be of an IP version that the peer lacks.
func (f *Finder) showSelf() {
	f.Transport.Socket.Greet(f.Roster.Host(), f.Transport.Book.Hints(f.Roster.Host())...)
}

func (f *Finder) hearIntroduction(conv *control.Conversation, m *pb.Control) {
	if seek := m.GetSeek(); seek != nil && ledger.Hosting(f.Roster) && f.paces.Allow(conv.Peer, seekRate, seekBurst) {
		f.introduce(conv, seek)
	}
	if sighting := m.GetSighting(); sighting != nil && conv.Peer == f.Roster.Host() {
		peer, err := identity.IDFromBytes(sighting.GetPeer())
		if err == nil && peer != f.Roster.Self() && f.Roster.Current().Has(peer) {
			f.Transport.Socket.Greet(peer, parseAddrs(sighting.GetAddrs())...)
			f.showSelf()
		}
	}
}

// introduce tells both members at once, so that each opens its NAT to the other.
func (f *Finder) introduce(asker *control.Conversation, seek *pb.Seek) {
	peer, err := identity.IDFromBytes(seek.GetPeer())
	if err != nil {
		return
	}
	if sought := f.Control.With(peer); sought != nil && sought != asker && !f.Transport.Parted(asker.Peer, peer) {
		sought.Post(f.sighting(asker.Peer, parseAddrs(seek.GetAddrs())))
		asker.Post(f.sighting(sought.Peer, nil))
	}
}

func (f *Finder) sighting(peer identity.ID, private []netip.AddrPort) *pb.Control {
	sighting := &pb.Sighting{Peer: peer[:], Addrs: formatAddrs(append(f.Transport.Socket.Seen(peer), private...))}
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
