package node

import (
	"context"
	"errors"
	"net/netip"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/settings"
	"tunneld/internal/websock"
	"tunneld/mux"
	"tunneld/punch"
)

// A transport reaches peers: it puts links on top of paths, behind the gate.
type transport struct {
	socket *punch.Socket
	mux    *mux.Mux
	gate   *gate
	book   *addressBook
	paths  *paths
}

// newTransport opens the node's port. Nobody gets in until the gate is opened,
// so the socket calls back only once the transport is whole.
func newTransport(c *core, pass []byte, locate func(context.Context, identity.ID) []netip.AddrPort) (*transport, error) {
	t := new(transport)
	t.gate = &gate{core: c, evict: t.drop, visitors: make(map[identity.ID]identity.ID)}
	t.paths = &paths{tasks: c.tasks, holds: make(map[identity.ID]*hold), leaving: make(map[identity.ID]int)}
	var err error
	if t.book, err = newAddressBook(c); err != nil {
		return nil, err
	}
	t.mux, err = mux.New(mux.Config{
		Key:       c.key,
		Session:   c.session,
		Network:   t.paths,
		Admit:     func(peer identity.ID) bool { return t.gate.admit(peer, nil) },
		Authorize: t.gate.authorize,
		Reaches:   t.reaches,
		Counters:  &c.Meter.Counters,
		Log:       c.Log,
	})
	if err != nil {
		return nil, err
	}
	t.socket, err = punch.Listen(punch.Config{
		Key:        c.key,
		Session:    c.session,
		Network:    c.Network,
		Port:       c.Port,
		Pass:       pass,
		NoSpray:    !c.enabled(settings.Spray),
		Admit:      t.gate.admit,
		Hints:      t.hints,
		Tunneled:   c.tunneled,
		Locate:     locate,
		Deliver:    t.mux.Deliver,
		Restarted:  t.mux.Reset,
		Reached:    t.reached,
		DialStream: websock.Dialer{Network: c.Network, Proxy: c.Proxy}.Dial,
		Counters:   &c.Meter.Counters,
		Log:        c.Log,
	})
	if err != nil {
		t.mux.Close()
		return nil, err
	}
	t.paths.Socket, t.book.socket = t.socket, t.socket
	c.tasks.start(t.book.save)
	return t, nil
}

func (t *transport) hints(peer identity.ID) []netip.AddrPort {
	t.paths.wanted(peer)
	return t.book.hints(peer)
}

func (t *transport) reached(peer identity.ID, addr netip.AddrPort) {
	t.book.reached(peer, addr)
	t.mux.Revive(peer)
}

func (t *transport) reaches(peer identity.ID) bool {
	kind := t.socket.Path(peer).Kind
	return kind == punch.Direct || kind == punch.Relay
}

// drop ends the link and the path to a peer. It does not block.
func (t *transport) drop(peer identity.ID) {
	t.paths.abandon(peer)
	t.mux.Drop(peer)
}

// follow drops those who are no longer members.
func (t *transport) follow(before, after *roster.Roster) {
	if before == nil {
		return
	}
	for _, id := range after.Departed(before) {
		t.drop(id)
	}
}

func (t *transport) report(_ context.Context, status *api.Status) {
	for i := range status.Peers {
		peer := &status.Peers[i]
		path := t.paths.shown(peer.ID)
		peer.Path, peer.Endpoint, peer.Reason = describePath(path.Kind), path.Endpoint, path.Reason
		peer.RTTms = milliseconds(path.RTT)
		peer.RxBytes, peer.TxBytes = t.mux.Traffic(peer.ID)
		peer.Online = peer.Online || path.Kind == punch.Direct || path.Kind == punch.Relay
	}
}

func (t *transport) close() error {
	err := errors.Join(t.mux.Close(), t.socket.Close())
	t.book.flush()
	return err
}

// tunneled reports whether addr lies in the session's own ranges.
func (c *core) tunneled(addr netip.Addr) bool {
	r := c.ledger.current()
	return r != nil && (r.Range4().Contains(addr) || r.Range6().Contains(addr))
}
