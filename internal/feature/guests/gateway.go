// Package guests lets stock WireGuard apps into a session, each through a member
// that is its gateway. Package guest has the gateway's device.
package guests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
	"tunneld/policy"
)

const (
	gatewayPurpose identity.Purpose = "tunneld guest gateway v1"
	// Unless it is told a port, a gateway takes the first free one of these.
	firstGuestPort, lastGuestPort = 6110, 6141
	gatewayRetry                  = 5 * time.Second
	// saveInterval keeps guests that move about from wearing the disk.
	saveInterval = 10 * time.Second
)

var errUserspaceGateway = errors.New("a member in userspace mode cannot serve guests")

// A NameServer answers guests' lookups.
type NameServer interface {
	// Update catches up with the roster.
	Update()
	// AnswersAt must not block.
	AnswersAt(netip.Addr) bool
}

// Config is what a Service needs.
type Config struct {
	Roster ledger.View
	Signer authority.Signer
	// Raise is [authority.Authority.Raise].
	Raise func(ctx context.Context, force bool) error
	// Key is the node's, from which the gateway's is derived.
	Key     identity.Key
	Store   *store.Store
	Network underlay.Network
	// Address is where the user says that this machine is reached, or "".
	Address string
	Mux     *mux.Mux
	Control control.Dialer
	// Shuns reports whether the policy allows no link to a member.
	Shuns  func(identity.ID) bool
	Tunnel *mux.Tunnel
	// Userspace says that the node has no interface, and so can serve no guest.
	Userspace bool
	Filter    *policy.Filter
	Names     NameServer
	Counters  *tally.Counters
	Tasks     *task.Group
	Log       *slog.Logger
}

// A Service adds guests, and is the gateway of those that the roster gives this
// node. While there are none it has no device and no port.
type Service struct {
	Config
	stale, shook task.Signal

	mu      sync.Mutex
	device  *guest.Gateway
	trouble error

	inquiries inquiries
}

// Start returns a Service that is at work.
func Start(cfg Config) *Service {
	g := &Service{Config: cfg, stale: task.NewSignal(), shook: task.NewSignal()}
	g.Mux.Handle(gatewayHeader, g.serveGatewayQuery)
	g.Mux.Handle(presenceHeader, g.servePresence)
	g.Roster.Follow(func(d roster.Diff) {
		if d.Touches(func(m *roster.Member) bool { return m.Guest != nil && m.Guest.Gateway == g.Roster.Self() }) {
			g.stale.Notify()
		}
	})
	g.Tasks.Go(g.run)
	g.Tasks.Go(g.trackEndpoints)
	return g
}

// Port returns the one that guests call, or 0 if there are none.
func (g *Service) Port() uint16 {
	prefs, _ := g.Store.Prefs() // without them no guest is served
	if len(g.guests()) == 0 {
		return 0
	}
	return prefs.GuestPort
}

func (g *Service) guests() []roster.Member { return g.Roster.Current().Guests(g.Roster.Self()) }

func (g *Service) key() guest.PrivateKey { return guest.KeyFrom(g.Key.Derive(gatewayPurpose)) }

func (g *Service) run(ctx context.Context) {
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if g.update() != nil {
			retry = time.After(gatewayRetry)
		}
		select {
		case <-g.stale:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// update makes the device agree with the roster.
func (g *Service) update() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if members := g.guests(); len(members) > 0 && g.Tasks.Context().Err() == nil {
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

func (g *Service) serveLocked(members []roster.Member) error {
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

func (g *Service) startLocked(port uint16) (err error) {
	if g.Userspace {
		return errUserspaceGateway
	}
	g.device, err = guest.Start(guest.Config{
		Key:        g.key(),
		Network:    g.Network,
		Port:       port,
		Tunnel:     g.Tunnel,
		Filter:     g.Filter,
		Local:      func(addr netip.Addr) bool { return g.Filter.Rules().Carries(g.Roster.Self(), addr) },
		NameServer: g.Names.AnswersAt,
		Shook:      g.shook.Notify,
		Counters:   g.Counters,
		Log:        g.Log,
	})
	if err != nil {
		return fmt.Errorf("%w; they come back by themselves once it opens", err)
	}
	g.Tunnel.SetBranch(g.device)
	return nil
}

func (g *Service) stopLocked() {
	if g.device == nil {
		return
	}
	g.saveEndpointsLocked()
	g.Tunnel.SetBranch(nil)
	g.device.Close()
	g.device = nil
}

// Close stops serving guests.
func (g *Service) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopLocked()
	return nil
}

// choosePort returns the guests' port, once it is on disk. Their configurations
// name it, so it changes only for a first guest.
func (g *Service) choosePort(first bool, wish uint16) (uint16, error) {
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
	i := slices.IndexFunc(ports, func(port uint16) bool { return port != 0 && g.portIsFree(port) })
	if i < 0 {
		return 0, fmt.Errorf("UDP ports %d to %d are in use; name another with --endpoint HOST:PORT", firstGuestPort, lastGuestPort)
	}
	return ports[i], g.Store.UpdatePrefs(func(p *store.Prefs) { p.GuestPort = ports[i] })
}

func (g *Service) portIsFree(port uint16) bool {
	conn, err := g.Network.Listen(port)
	if err != nil {
		return !underlay.PortIsTaken(err)
	}
	conn.Close()
	return true
}

// trackEndpoints keeps on disk where guests were last heard, for a restart.
func (g *Service) trackEndpoints(ctx context.Context) {
	for task.Wait(ctx, g.shook) {
		g.mu.Lock()
		g.saveEndpointsLocked()
		g.mu.Unlock()
		task.Sleep(ctx, saveInterval)
	}
}

// saveEndpointsLocked may fail in silence: guests then come back in their own time.
func (g *Service) saveEndpointsLocked() {
	endpoints := make(map[identity.ID]netip.AddrPort)
	for id, contact := range g.contactsLocked() {
		if contact.Endpoint.IsValid() && g.Roster.Current().Has(id) {
			endpoints[id] = contact.Endpoint
		}
	}
	if prefs, err := g.Store.Prefs(); err == nil && !maps.Equal(prefs.GuestEndpoints, endpoints) {
		_ = g.Store.UpdatePrefs(func(p *store.Prefs) { p.GuestEndpoints = endpoints })
	}
}

func (g *Service) contactsLocked() map[identity.ID]guest.Contact {
	if g.device == nil {
		return nil
	}
	return g.device.Contacts()
}
