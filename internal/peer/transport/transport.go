// Package transport reaches a node's peers. It puts links on top of paths, finds
// the peers through servers and an address book, and lets only members in.
package transport

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
	"tunneld/punch"
)

// findTimeout leaves time to try both of a peer's homes.
const findTimeout = 2 * time.Second

// Config is what a Transport needs.
type Config struct {
	Key    identity.Key
	Roster *ledger.Ledger
	// Store keeps where peers were reached.
	Store   *store.Store
	Network underlay.Network
	Proxy   func(*http.Request) (*url.URL, error)
	Port    uint16
	NoSpray bool
	// Pass and Embedded are as in [servers.Config].
	Pass     []byte
	Embedded roster.Server
	Counters *tally.Counters
	Tasks    *task.Group
	Log      *slog.Logger
}

// A Transport works before there is a roster, since a joiner needs it to get one.
type Transport struct {
	Socket  *punch.Socket
	Mux     *mux.Mux
	Servers *servers.Set
	Book    *AddressBook
	Levels  *Levels

	admission *admission
	paths     *paths
	isolation isolation
	relayRule atomic.Pointer[func(from, to identity.ID) bool]
	seek      atomic.Pointer[func(identity.ID)]
}

// Open opens the node's port. Nobody gets in until Accept, so the socket calls back
// only once the transport is whole.
func Open(cfg Config) (t *Transport, err error) {
	t = &Transport{isolation: isolation{roster: cfg.Roster}}
	t.Levels = &Levels{roster: cfg.Roster, linked: t.Linking, stated: make(map[identity.ID]roster.Level)}
	t.admission = &admission{Roster: cfg.Roster, Tasks: cfg.Tasks, evict: t.Drop, linking: t.Linking, visitors: make(map[identity.ID]identity.ID)}
	t.paths = &paths{Tasks: cfg.Tasks, starting: t.starting, holds: make(map[identity.ID]*hold), leaving: make(map[identity.ID]int)}
	if t.Book, err = newAddressBook(cfg); err != nil {
		return nil, err
	}
	session := identity.SessionOf(cfg.Roster.Host())
	t.Mux, err = mux.New(mux.Config{
		Key:        cfg.Key,
		Session:    session,
		Network:    t.paths,
		Admit:      func(peer identity.ID) bool { return t.admission.admit(peer, nil) && !t.Shuns(peer) },
		Authorize:  t.admission.authorize,
		Level:      uint32(roster.MaxLevel),
		CheckLevel: t.Levels.check,
		Reaches:    func(peer identity.ID) bool { return Works(t.Socket.Path(peer)) },
		RoundTrip:  func(peer identity.ID) time.Duration { return t.Socket.Path(peer).RTT },
		Refused:    func() { t.Socket.Recheck() }, // our roster may be behind
		Counters:   cfg.Counters,
		Log:        cfg.Log,
	})
	if err != nil {
		return nil, err
	}
	t.Socket, err = punch.Listen(punch.Config{
		Key:        cfg.Key,
		Session:    session,
		Network:    cfg.Network,
		Port:       cfg.Port,
		Pass:       cfg.Pass,
		NoSpray:    cfg.NoSpray,
		Admit:      t.admission.admit,
		Shun:       func(peer identity.ID) bool { return t.Parted(cfg.Roster.Self(), peer) },
		Relays:     t.relays,
		Hints:      t.hints,
		Tunneled:   func(addr netip.Addr) bool { return cfg.Roster.Current().InRange(addr) },
		Locate:     func(ctx context.Context, peer identity.ID) []netip.AddrPort { return t.Servers.Locate(ctx, peer) },
		Faltered:   func(peer identity.ID) { t.Servers.Meet(peer) },
		Deliver:    t.Mux.Deliver,
		Restarted:  t.Mux.Reset,
		Reached:    t.reached,
		DialStream: websock.Dialer{Network: cfg.Network, Proxy: cfg.Proxy}.Dial,
		Counters:   cfg.Counters,
		Log:        cfg.Log,
	})
	if err != nil {
		t.Mux.Close()
		return nil, err
	}
	t.paths.Socket, t.Book.socket = t.Socket, t.Socket
	t.Servers = servers.New(servers.Config{
		Key: cfg.Key, Roster: cfg.Roster, Apply: cfg.Roster.Apply, Socket: t.Socket, Pass: cfg.Pass, Embedded: cfg.Embedded,
		Linked: t.paths.linked, Network: cfg.Network, Tasks: cfg.Tasks, Log: cfg.Log,
	})
	cfg.Tasks.Go(t.Book.save)
	cfg.Tasks.Go(t.dropShunned)
	return t, nil
}

// Accept says whether peers may open links.
func (t *Transport) Accept(open bool) { t.admission.open.Store(open) }

// OnCall has f told of each member that opens a stream, or that was turned away
// before the roster listed it. It must not block.
func (t *Transport) OnCall(f func(peer identity.ID)) { t.admission.called.Store(&f) }

// OnSeek has f called as each link starts its handshake, and whenever the socket
// searches for a peer to which it has no path. It must not block.
func (t *Transport) OnSeek(f func(peer identity.ID)) { t.seek.Store(&f) }

// starting holds a link back until a peer with few servers is found. The socket would send the
// handshake by the nearest server, where the peer seldom is, and QUIC is slow to repeat it.
func (t *Transport) starting(peer identity.ID) {
	t.wanted(peer)
	if r := t.Servers.Roster.Current(); servers.KeepsToFew(r, peer) && r.Has(peer) && !Works(t.Socket.Path(peer)) {
		ctx, cancel := context.WithTimeout(t.paths.Tasks.Context(), findTimeout)
		defer cancel()
		_, _ = t.Socket.Ping(ctx, peer) // the link tries in either case
	}
}

func (t *Transport) wanted(peer identity.ID) {
	t.Servers.Seek(peer)
	if seek := t.seek.Load(); seek != nil {
		(*seek)(peer)
	}
}

// Linking reports whether there is a link to peer, or an attempt at one.
func (t *Transport) Linking(peer identity.ID) bool { return t.paths.held(peer) }

// Ping measures the path to peer. It counts as an attempt at a link, so the peer is sought as for one.
func (t *Transport) Ping(ctx context.Context, peer identity.ID) (punch.Path, error) {
	defer t.paths.hold(peer)()
	return t.Socket.Ping(ctx, peer)
}

// Path returns the path to peer, unless it was dropped.
func (t *Transport) Path(peer identity.ID) punch.Path { return t.paths.shown(peer) }

// Works reports whether a path leads anywhere.
func Works(path punch.Path) bool { return path.Kind == punch.Direct || path.Kind == punch.Relay }

func (t *Transport) hints(peer identity.ID) []netip.AddrPort {
	t.wanted(peer)
	return append(t.Book.Hints(peer), t.relayAddrs(peer)...)
}

func (t *Transport) reached(peer identity.ID, addr netip.AddrPort) {
	t.Book.reached(peer, addr)
	t.Mux.Revive(peer)
}

// Drop ends the link and the path to a peer. It does not block.
func (t *Transport) Drop(peer identity.ID) {
	t.paths.abandon(peer)
	t.Mux.Drop(peer)
}

// Follow drops those who are no longer members or are now too old, and calls back
// those who tried us while our roster was behind.
func (t *Transport) Follow(d roster.Diff) {
	for _, id := range append(d.Removed(), t.Levels.follow(d)...) {
		t.Drop(id)
	}
	for _, peer := range t.admission.settle(d.After) {
		t.admission.call(peer)
	}
}

// Close leaves the servers, ends every link and frees the port.
func (t *Transport) Close() error {
	err := errors.Join(t.Servers.Close(), t.Mux.Close(), t.Socket.Close())
	t.Book.flush()
	return err
}
