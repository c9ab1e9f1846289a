package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/guest"
	"tunneld/internal/roster"
	"tunneld/internal/store"
	"tunneld/policy"
)

const (
	gatewayPurpose identity.Purpose = "tunneld guest gateway v1"
	// Unless it is told a port, a gateway takes the first free one of these.
	firstGuestPort, lastGuestPort = 6110, 6141
	gatewayRetry                  = 5 * time.Second
	// whereaboutsPause keeps guests that move about from wearing the disk.
	whereaboutsPause = 10 * time.Second
)

var errUserspaceGateway = errors.New("a member in userspace mode cannot serve guests")

// A gateway serves the guests that the roster gives this node. While there are
// none it has no device and no port.
type gateway struct {
	*core
	tunnel *tunnel
	filter *policy.Filter
	shook  bell

	mu      sync.Mutex
	device  *guest.Gateway
	trouble error
}

func (n *Node) startGateway(t *tunnel) {
	g := &gateway{core: n.core, tunnel: t, filter: n.guard.filter, shook: newBell()}
	n.gateway = g
	n.reporters = append(n.reporters, g.report)
	n.transport.mux.Handle(gatewayHeader, n.serveGatewayQuery)
	n.onClose(g.close)
	n.tasks.start(g.run)
	n.tasks.start(g.trackWhereabouts)
}

func (g *gateway) key() guest.PrivateKey { return guest.KeyFrom(g.core.key.Derive(gatewayPurpose)) }

func (g *gateway) run(ctx context.Context) {
	for ctx.Err() == nil {
		_, changed := g.ledger.watch()
		var retry <-chan time.Time
		if g.update() != nil {
			retry = time.After(gatewayRetry)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// update makes the device agree with the roster.
func (g *gateway) update() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if members := g.tunnel.router.owners.Load().Guests(g.self); len(members) > 0 && g.tasks.ctx.Err() == nil {
		err = g.serveLocked(members)
	} else {
		g.stopLocked()
	}
	if err != nil && g.trouble == nil {
		g.Log.Warn("cannot serve guests", "err", err)
	}
	g.trouble = err
	return err
}

func (g *gateway) serveLocked(members []roster.Member) error {
	prefs, err := g.Store.Prefs()
	if err != nil {
		return err
	}
	if g.device == nil {
		if err := g.startLocked(cmp.Or(prefs.GuestPort, firstGuestPort)); err != nil {
			return err
		}
	}
	guests := make([]guest.Guest, len(members))
	for i, m := range members {
		guests[i] = guest.Guest{ID: m.ID, Key: m.Guest.Key, IPv4: m.IPv4, IPv6: m.IPv6, Endpoint: prefs.GuestEndpoints[m.ID]}
	}
	return g.device.Set(guests)
}

func (g *gateway) startLocked(port uint16) (err error) {
	if g.DialLocal != nil {
		return errUserspaceGateway
	}
	g.device, err = guest.Start(guest.Config{
		Key:      g.key(),
		Network:  g.Network,
		Port:     port,
		Tunnel:   g.tunnel.packets,
		Filter:   g.filter,
		Local:    func(addr netip.Addr) bool { return g.filter.Rules().Carries(g.self, addr) },
		Shook:    g.shook.ring,
		Counters: &g.Meter.Counters,
		Log:      g.Log,
	})
	if err != nil {
		return fmt.Errorf("cannot listen on UDP port %d (%w); free it, and they come back by themselves", port, err)
	}
	g.tunnel.packets.SetBranch(g.device)
	return nil
}

func (g *gateway) stopLocked() {
	if g.device == nil {
		return
	}
	g.saveWhereaboutsLocked()
	g.tunnel.packets.SetBranch(nil)
	g.device.Close()
	g.device = nil
}

func (g *gateway) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopLocked()
	return nil
}

// choosePort returns the guests' port, once it is on disk. Their configurations
// name it, so it changes only for a first guest.
func (g *gateway) choosePort(first bool, wish uint16) (uint16, error) {
	prefs, err := g.Store.Prefs()
	if err != nil || !first {
		return cmp.Or(prefs.GuestPort, firstGuestPort), err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopLocked() // it may have yet to hear that its last guest is gone
	ports := []uint16{wish, prefs.GuestPort}
	for port := uint16(firstGuestPort); port <= lastGuestPort; port++ {
		ports = append(ports, port)
	}
	i := slices.IndexFunc(ports, func(port uint16) bool { return port != 0 && g.canListen(port) })
	if i < 0 {
		return 0, fmt.Errorf("UDP ports %d to %d are in use; name another with --endpoint HOST:PORT", firstGuestPort, lastGuestPort)
	}
	return ports[i], g.Store.UpdatePrefs(func(p *store.Prefs) { p.GuestPort = ports[i] })
}

func (g *gateway) canListen(port uint16) bool {
	conn, err := g.Network.Listen(port)
	return err == nil && conn.Close() == nil
}

// trackWhereabouts keeps on disk where guests were last heard, for a restart.
func (g *gateway) trackWhereabouts(ctx context.Context) {
	for {
		select {
		case <-g.shook:
		case <-ctx.Done():
			return
		}
		g.mu.Lock()
		g.saveWhereaboutsLocked()
		g.mu.Unlock()
		pause(ctx, whereaboutsPause)
	}
}

// saveWhereaboutsLocked may fail in silence: guests then come back in their own time.
func (g *gateway) saveWhereaboutsLocked() {
	endpoints := make(map[identity.ID]netip.AddrPort)
	for id, contact := range g.contactsLocked() {
		if contact.Endpoint.IsValid() && isMember(g.ledger.current(), id) {
			endpoints[id] = contact.Endpoint
		}
	}
	if prefs, err := g.Store.Prefs(); err == nil && !maps.Equal(prefs.GuestEndpoints, endpoints) {
		_ = g.Store.UpdatePrefs(func(p *store.Prefs) { p.GuestEndpoints = endpoints })
	}
}

func (g *gateway) contactsLocked() map[identity.ID]guest.Contact {
	if g.device == nil {
		return nil
	}
	return g.device.Contacts()
}

// report must follow the reporters that say who is online. Only a gateway hears
// from its guests, so others' guests count as online while their gateways are.
func (g *gateway) report(_ context.Context, status *api.Status) {
	g.mu.Lock()
	contacts, trouble := g.contactsLocked(), g.trouble
	g.mu.Unlock()
	if trouble != nil {
		status.Notices = append(status.Notices, fmt.Sprintf("This machine's guests are cut off: %v.", trouble))
	}
	for i := range status.Peers {
		peer := &status.Peers[i]
		if peer.Gateway == "" {
			continue
		}
		peer.Path = api.PathGuest
		if contact, ours := contacts[peer.ID]; ours {
			peer.Online, peer.LastSeen = contact.Connected(), contact.Handshake
			peer.RxBytes, peer.TxBytes = contact.RxBytes, contact.TxBytes
			if peer.Online {
				peer.Endpoint = contact.Endpoint.String()
			}
		} else if at, ok := slices.BinarySearchFunc(status.Peers, peer.Gateway, compareName); ok {
			peer.Online = status.Peers[at].Online
		}
	}
}

func compareName(peer api.Peer, name string) int { return cmp.Compare(peer.Name, name) }
