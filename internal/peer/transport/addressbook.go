package transport

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/endpoint"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/punch"
)

const (
	// defaultPort is where a peer is tried if `connect` names no port.
	defaultPort = 6107

	// MaxGreeted is how many of the latest peers are told of a restart, however long
	// ago the clock says that was. Others find out when they next send.
	MaxGreeted = 64

	// saveInterval is the least time between two writes of recent peers.
	saveInterval   = 200 * time.Millisecond
	resolveTimeout = 5 * time.Second
	// resolveInterval is the least time between two lookups of a peer's names.
	resolveInterval = 10 * time.Second
)

// An AddressBook knows where peers may be without asking a server: where they
// were last reached, where the user said, and what the roster says of the host.
// The socket calls it, so it keeps the disk and the resolver in the background.
type AddressBook struct {
	Config
	socket *punch.Socket
	dirty  task.Signal

	mu       sync.Mutex
	recent   map[identity.ID]store.Recent // of members only
	unsaved  map[identity.ID]store.Recent
	pinned   map[identity.ID][]string // host:port
	resolved map[identity.ID]time.Time
}

func newAddressBook(c Config) (*AddressBook, error) {
	b := &AddressBook{
		Config:   c,
		dirty:    task.NewSignal(),
		recent:   make(map[identity.ID]store.Recent),
		unsaved:  make(map[identity.ID]store.Recent),
		resolved: make(map[identity.ID]time.Time),
	}
	recent, err := c.Store.Recent()
	if err != nil {
		return nil, err
	}
	for _, peer := range recent {
		b.recent[peer.ID] = peer
	}
	b.pinned, err = c.Store.Direct()
	return b, err
}

// Hints returns the addresses that are known now. Host names are looked up
// meanwhile, and tried when the answer comes.
func (b *AddressBook) Hints(peer identity.ID) (addrs []netip.AddrPort) {
	b.mu.Lock()
	defer b.mu.Unlock()
	given := b.pinned[peer]
	if r := b.Roster.Current(); r != nil && peer == b.Roster.Host() {
		given = slices.Concat(given, r.HostAddrs())
	}
	var names []string
	for _, text := range given {
		if addr, err := netip.ParseAddrPort(text); err == nil {
			addrs = append(addrs, addr)
		} else {
			names = append(names, text)
		}
	}
	if len(names) > 0 && time.Since(b.resolved[peer]) > resolveInterval {
		b.resolved[peer] = time.Now()
		b.Greet(peer, names)
	}
	return append(addrs, b.recent[peer].Addrs...)
}

// Greet tries a peer at each host:port, in the background.
func (b *AddressBook) Greet(peer identity.ID, hostPorts []string) {
	for _, hostPort := range hostPorts {
		b.Tasks.Go(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
			defer cancel()
			if addrs, err := endpoint.Resolve(ctx, b.Network, hostPort); err == nil {
				b.socket.Greet(peer, addrs...)
			} else {
				b.Log.Debug("an address of a peer is of no use", "peer", peer.Short(), "err", err)
			}
		})
	}
}

// forgetRemoved drops the addresses of removed members. That waits for a start,
// since a host with no server needs them to tell a member of its removal.
func (b *AddressBook) forgetRemoved() {
	r := b.Roster.Current()
	b.mu.Lock()
	known := slices.AppendSeq(slices.Collect(maps.Keys(b.recent)), maps.Keys(b.pinned))
	removed := slices.DeleteFunc(known, func(peer identity.ID) bool { return !r.Removed(peer) })
	for _, peer := range removed {
		delete(b.recent, peer)
		delete(b.pinned, peer)
	}
	b.mu.Unlock()
	for _, peer := range removed {
		if err := b.Store.ForgetPeer(peer); err != nil { // the next start tries again
			b.Log.Warn("cannot forget where a removed member was", "peer", peer.Short(), "err", err)
		}
	}
}

// Resume forgets removed members, and tells the peers that may still hold a link
// that we have restarted.
func (b *AddressBook) Resume() {
	b.forgetRemoved()
	for _, peer := range b.Recent(MaxGreeted) {
		b.socket.Greet(peer.ID, peer.Addrs...)
	}
}

// Recent returns up to n of the members that were reached last.
func (b *AddressBook) Recent(n int) []store.Recent {
	b.mu.Lock()
	recent := slices.SortedFunc(maps.Values(b.recent), store.LatestFirst)
	b.mu.Unlock()
	recent = slices.DeleteFunc(recent, func(peer store.Recent) bool { return !b.Roster.Current().Has(peer.ID) })
	return recent[:min(len(recent), n)]
}

// Pin stores an address that the user gave, and tries it.
func (b *AddressBook) Pin(ctx context.Context, peer identity.ID, text string) error {
	e, err := endpoint.Parse(text)
	if err != nil {
		return err
	}
	hostPort := e.WithDefault(defaultPort)
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addrs, err := endpoint.Resolve(ctx, b.Network, hostPort)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(addrs, func(addr netip.AddrPort) bool { return b.Roster.Current().InRange(addr.Addr()) }) {
		return fmt.Errorf("%s is inside the tunnel; give the address that the machine has on its own network or the internet", e.Host)
	}
	if err := b.Store.AddDirect(peer, hostPort); err != nil {
		return err
	}
	pinned, err := b.Store.Direct()
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.pinned = pinned
	b.mu.Unlock()
	b.socket.Greet(peer, addrs...)
	return nil
}

// reached notes a path that has come into use; addr is zero for a relay.
func (b *AddressBook) reached(peer identity.ID, addr netip.AddrPort) {
	if !b.Roster.Current().Has(peer) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	addrs := b.recent[peer].Addrs
	if addr.IsValid() {
		others := slices.DeleteFunc(slices.Clone(addrs), func(a netip.AddrPort) bool { return a == addr })
		addrs = slices.Insert(others[:min(len(others), store.MaxPeerAddrs-1)], 0, addr)
	}
	b.recent[peer] = store.Recent{ID: peer, Addrs: addrs, Seen: time.Now()}
	b.unsaved[peer] = b.recent[peer]
	b.dirty.Notify()
}

// Note is reached for the path that a peer has now. It catches the paths that
// came into use before the peer, or this node, was a member.
func (b *AddressBook) Note(peer identity.ID) {
	if path := b.socket.Path(peer); Works(path) {
		b.reached(peer, directAddr(path))
	}
}

// Topic notes where each member is as its conversation starts.
func (b *AddressBook) Topic(conv *control.Conversation) func(*pb.Control) {
	b.Note(conv.Peer)
	return func(*pb.Control) {}
}

// directAddr returns the peer's address on a direct path, and else zero.
func directAddr(path punch.Path) (addr netip.AddrPort) {
	if path.Kind == punch.Direct {
		addr, _ = netip.ParseAddrPort(path.Endpoint)
	}
	return addr
}

func (b *AddressBook) save(ctx context.Context) {
	for {
		select {
		case <-b.dirty:
			b.flush()
			task.Sleep(ctx, saveInterval)
		case <-ctx.Done():
			return
		}
	}
}

func (b *AddressBook) flush() {
	if !b.Roster.Committed() {
		return
	}
	b.mu.Lock()
	peers := slices.Collect(maps.Values(b.unsaved))
	clear(b.unsaved)
	b.mu.Unlock()
	if len(peers) == 0 {
		return
	}
	if err := b.Store.SaveRecent(peers...); err != nil {
		b.Log.Warn("cannot save where peers were reached", "err", err)
	}
}
