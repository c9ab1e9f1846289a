package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/underlay"
	"tunneld/rendezvous"
)

const (
	embeddedPurpose identity.Purpose = "tunneld embedded rendezvous v1"
	// maxOwnAddrs is how many of the machine's addresses are advertised for each
	// version of IP. Every one makes invites longer.
	maxOwnAddrs = 3
	// settleTime lets a burst of network changes become one entry of the roster.
	settleTime = time.Second
)

var errNoAddress = errors.New("this machine has no network address at which others could reach it; connect it, or name one with --advertise")

// An advertiser is how others find the host: it runs the embedded rendezvous,
// and keeps the host's addresses in the roster true.
type advertiser struct {
	*core
	given   []endpoint // by --advertise
	direct  bool
	closed  sync.Once
	builtIn bool               // the session began with an embedded server
	server  *rendezvous.Server // nil unless embedded
	port    uint16             // the node's
}

func newAdvertiser(c *core, opts api.HostOptions) (*advertiser, error) {
	a := &advertiser{core: c, direct: opts.Direct}
	for _, text := range opts.Advertise {
		e, err := parseEndpoint(text)
		if err != nil {
			return nil, fmt.Errorf("--advertise: %w", err)
		}
		a.given = append(a.given, e)
	}
	if opts.Direct || len(opts.Rendezvous) > 0 {
		return a, nil
	}
	a.builtIn = true
	if !a.embeds(c.ledger.current()) {
		return a, nil
	}
	var err error
	port := a.serverPort()
	a.server, err = rendezvous.Serve(rendezvous.ServerConfig{
		Key:        embeddedKey(c.key),
		Network:    c.Network,
		Port:       port,
		OtherPort:  port + 1,
		ListenTCP:  opts.ListenTCP,
		RelayLimit: opts.RelayLimit,
		Counters:   &c.Meter.Counters,
		Log:        c.Log,
	})
	if err != nil {
		return nil, fmt.Errorf("%w, or host without the built-in rendezvous: see --rendezvous and --direct", err)
	}
	return a, nil
}

func (a *advertiser) serverPort() uint16 { return cmp.Or(a.ServerPort, rendezvous.DefaultPort) }

// embeds reports whether the session of r, which is nil while it is being
// founded, uses the embedded server.
func (a *advertiser) embeds(r *roster.Roster) bool {
	return a.builtIn && (r == nil || indexOfServer(r.Servers(), embeddedKey(a.key).ID()) >= 0)
}

// embeddedAt names the embedded server as reached at hosts, if there is one.
func (a *advertiser) embeddedAt(hosts ...string) roster.Server {
	if a.server == nil {
		return roster.Server{}
	}
	return a.server.Locator(hosts...).For(a.session)
}

// addresses returns what the roster should say now: the servers, with the
// embedded one brought up to date, and the host's own addresses.
func (a *advertiser) addresses(servers []roster.Server) (_ []roster.Server, hostAddrs []string, _ error) {
	endpoints := a.given
	if len(endpoints) == 0 && (a.direct || a.builtIn || len(servers) == 0) {
		if endpoints = ownEndpoints(a.Network.Addrs()); len(endpoints) == 0 {
			return nil, nil, errNoAddress
		}
	}
	var serverAddrs []string
	for _, e := range endpoints {
		if a.builtIn { // a given port is the server's
			serverAddrs = append(serverAddrs, e.withDefault(a.serverPort()))
			e.port = 0
		}
		hostAddrs = append(hostAddrs, e.withDefault(a.port))
	}
	if a.server != nil && (a.ledger.current() == nil || indexOfServer(servers, embeddedKey(a.key).ID()) >= 0) {
		embedded := a.embeddedAt(serverAddrs...)
		others := slices.DeleteFunc(slices.Clone(servers), func(s roster.Server) bool { return s.ID == embedded.ID })
		servers = append([]roster.Server{embedded}, others...)
	}
	return servers, hostAddrs, nil
}

// ownEndpoints picks from the machine's addresses: public before private, then
// IPv4 before IPv6.
func ownEndpoints(prefixes []netip.Prefix) (endpoints []endpoint) {
	private := func(p netip.Prefix) int {
		if underlay.Public(p.Addr()) {
			return 0
		}
		return 1
	}
	taken := make(map[int]int) // by length of address
	for _, p := range slices.SortedFunc(slices.Values(prefixes), func(a, b netip.Prefix) int {
		return cmp.Or(private(a)-private(b), a.Addr().Compare(b.Addr()))
	}) {
		if taken[p.Addr().BitLen()]++; taken[p.Addr().BitLen()] <= maxOwnAddrs {
			endpoints = append(endpoints, endpoint{host: p.Addr().String()})
		}
	}
	return endpoints
}

// refresh brings the roster up to date. While the machine has no address, the
// last ones stand.
func (a *advertiser) refresh() error {
	return a.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		servers, hostAddrs, err := a.addresses(r.Servers())
		if errors.Is(err, errNoAddress) {
			return r, nil
		}
		if r, err = r.SetServers(a.key, servers, time.Now()); err != nil {
			return nil, err
		}
		return r.SetHostAddrs(a.key, hostAddrs, time.Now())
	})
}

func (a *advertiser) watch(ctx context.Context) {
	changes := a.Network.Changes(ctx)
	for ctx.Err() == nil {
		if err := a.refresh(); err != nil {
			a.Log.Warn("the roster names old addresses of this machine", "err", err)
		}
		select {
		case <-changes:
			pause(ctx, settleTime)
		case <-ctx.Done():
		}
	}
}

// reach says from where an invite that carries r's addresses will work.
func (a *advertiser) reach(r *roster.Roster) (text string, lanOnly bool) {
	addrs := r.HostAddrs()
	if len(r.Servers()) > 0 {
		addrs = nil
		for _, s := range r.Servers() {
			addrs = append(addrs, s.Addrs...)
		}
	}
	ports := fmt.Sprintf("UDP port %d", a.port)
	if a.server != nil && a.embeds(r) {
		ports = fmt.Sprintf("UDP ports %d, %d and %d and TCP port %d", a.port, a.server.Port(), a.server.Port()+1, a.server.TCPPort())
	}
	outside := len(r.Servers()) > 1 || len(r.Servers()) == 1 && !a.embeds(r)
	public := slices.DeleteFunc(slices.Clone(addrs), isLocalAddress)
	switch {
	case len(public) > 0 && outside:
		return fmt.Sprintf("This invite works from anywhere that can reach the rendezvous at %s.", strings.Join(public, " or ")), false
	case len(public) > 0:
		return fmt.Sprintf("This invite works from anywhere that can reach %s. Any firewall in front of this machine must let in %s.",
			strings.Join(public, " or "), ports), false
	case outside:
		return fmt.Sprintf("This invite works only on the rendezvous's LAN, because it has no public address (%s). "+
			"To be reached from outside, start it with --advertise and host with its new locator.", strings.Join(addrs, ", ")), true
	}
	return fmt.Sprintf("This invite works only on this machine's LAN, because it has no public address (%s). "+
		"To be reached from outside, open or forward %s to it and host with --advertise and the public name or address; "+
		"or run `tunneld rendezvous` on a public machine and host with --rendezvous.", strings.Join(addrs, ", "), ports), true
}

// isLocalAddress takes a name to be public.
func isLocalAddress(hostPort string) bool {
	addr, err := netip.ParseAddrPort(hostPort)
	return err == nil && !underlay.Public(addr.Addr())
}

// close stops the embedded server, unless it was dropped before.
func (a *advertiser) close() (err error) {
	if a.server != nil {
		a.closed.Do(func() { err = a.server.Close() })
	}
	return err
}
