package authority

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/endpoint"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/rendezvous"
)

const (
	embeddedPurpose identity.Purpose = "tunneld embedded rendezvous v1"
)

var (
	errNoAddress = errors.New("this machine has no network address at which others could reach it; connect it, or name one with --advertise")
	errNoFront   = errors.New("a URL in --advertise is for the built-in rendezvous, which a session with --direct or --rendezvous does not run; " +
		"give a name or an address, or give the URL to `tunneld rendezvous`")
)

// SiteConfig is what a Site needs.
type SiteConfig struct {
	Key     identity.Key
	Options store.Hosting
	// Roster is nil while the session is being founded.
	Roster  *roster.Roster
	Network underlay.Network
	// ServerPort is the first of the embedded rendezvous's two; 0 is the usual one.
	ServerPort uint16
	Counters   *tally.Counters
	Log        *slog.Logger
}

// A Site is how others find the host: its addresses, and its embedded rendezvous.
type Site struct {
	key        identity.Key
	network    underlay.Network
	given      []endpoint.Endpoint // by --advertise
	fronts     []string            // its URLs, as host:port
	warning    string
	direct     bool
	builtIn    bool               // the session began with an embedded server
	server     *rendezvous.Server // nil unless embedded
	serverPort uint16
	closed     sync.Once
}

// EmbeddedID returns the ID of the rendezvous inside the host that has key.
func EmbeddedID(host identity.Key) identity.ID { return embeddedKey(host).ID() }

func embeddedKey(host identity.Key) identity.Key {
	return identity.KeyFromSeed(host.Derive(embeddedPurpose))
}

func checkHostOptions(opts store.Hosting) error {
	switch {
	case opts.Direct && len(opts.Rendezvous) > 0:
		return errors.New("--direct means no rendezvous, so it cannot go with --rendezvous; leave one of them out")
	case (opts.Direct || len(opts.Rendezvous) > 0) && (opts.ListenTCP != "" || opts.RelayLimit > 0):
		return errors.New("--listen-tcp and --relay-limit are for the built-in rendezvous, which a session with --direct or --rendezvous does not run; " +
			"leave them out, or give them to `tunneld rendezvous`")
	}
	return nil
}

// OpenSite starts the embedded rendezvous, if the session has one.
func OpenSite(c SiteConfig) (*Site, error) {
	opts := c.Options
	if err := checkHostOptions(opts); err != nil {
		return nil, err
	}
	advertised, err := websock.ParseAdvertisement(opts.Advertise)
	if err != nil {
		return nil, fmt.Errorf("--advertise: %w", err)
	}
	s := &Site{
		key: c.Key, network: c.Network, serverPort: cmp.Or(c.ServerPort, rendezvous.DefaultPort),
		direct: opts.Direct, fronts: advertised.Fronts, warning: advertised.Warning(opts.ListenTCP),
	}
	for _, text := range advertised.Hosts {
		e, err := endpoint.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("--advertise: %w", err)
		}
		s.given = append(s.given, e)
	}
	if opts.Direct || len(opts.Rendezvous) > 0 {
		if len(s.fronts) > 0 {
			return nil, errNoFront
		}
		return s, nil
	}
	s.builtIn = true
	if !s.embeds(c.Roster) {
		return s, nil
	}
	s.server, err = rendezvous.Serve(rendezvous.ServerConfig{
		Key:        embeddedKey(c.Key),
		Network:    c.Network,
		Port:       s.serverPort,
		OtherPort:  s.serverPort + 1,
		ListenTCP:  opts.ListenTCP,
		RelayLimit: opts.RelayLimit,
		Counters:   c.Counters,
		Log:        c.Log,
	})
	if err != nil {
		return nil, fmt.Errorf("%w, or host without the built-in rendezvous: see --rendezvous and --direct", err)
	}
	return s, nil
}

// embeds reports whether the session of r, which is nil while it is being
// founded, uses the embedded server.
func (s *Site) embeds(r *roster.Roster) bool {
	return s.builtIn && (r == nil || roster.IndexOfServer(r.Servers(), EmbeddedID(s.key)) >= 0)
}

// embeddedAt names the embedded server as reached at hosts, if there is one.
func (s *Site) embeddedAt(hosts ...string) roster.Server {
	if s == nil || s.server == nil {
		return roster.Server{}
	}
	return s.server.Locator(hosts...).For(identity.SessionOf(s.key.ID()))
}

// addresses returns what the roster should say now: the servers, with the
// embedded one brought up to date, and the host's own addresses.
func (s *Site) addresses(servers []roster.Server, port uint16) (_ []roster.Server, hostAddrs []string, _ error) {
	endpoints := s.given
	if len(endpoints) == 0 && (s.direct || s.builtIn || len(servers) == 0) {
		if endpoints = endpoint.Own(s.network.Addrs()); len(endpoints) == 0 {
			return nil, nil, errNoAddress
		}
	}
	var serverAddrs []string
	for _, e := range endpoints {
		if s.builtIn { // a given port is the server's
			serverAddrs = append(serverAddrs, e.WithDefault(s.serverPort))
			e.Port = 0
		}
		hostAddrs = append(hostAddrs, e.WithDefault(port))
	}
	if s.server != nil && roster.IndexOfServer(servers, EmbeddedID(s.key)) >= 0 {
		embedded := s.embeddedAt(serverAddrs...)
		if len(s.fronts) > 0 {
			embedded.TCP = s.fronts
		}
		others := slices.DeleteFunc(slices.Clone(servers), func(other roster.Server) bool { return other.ID == embedded.ID })
		servers = append([]roster.Server{embedded}, others...)
	}
	return servers, hostAddrs, nil
}

// advertise brings r up to date. While the machine has no address, the last ones
// stand, as they do on an admin that has no Site.
func (s *Site) advertise(r *roster.Roster, key identity.Key, port uint16) (*roster.Roster, error) {
	if s == nil {
		return r, nil
	}
	servers, hostAddrs, err := s.addresses(r.Servers(), port)
	if errors.Is(err, errNoAddress) {
		return r, nil
	}
	if r, err = r.SetServers(key, servers, time.Now()); err != nil {
		return nil, err
	}
	return r.SetHostAddrs(key, hostAddrs, time.Now())
}

// Found returns the first roster of a session whose host has this site and port.
func (s *Site) Found(f roster.Founding, port uint16) (_ *roster.Roster, err error) {
	if s.server != nil {
		f.Servers = append(f.Servers, s.Loopback())
	}
	if f.Servers, f.HostAddrs, err = s.addresses(f.Servers, port); err != nil {
		return nil, err
	}
	return roster.Create(s.key, f)
}

// Loopback names the embedded server as its own node reaches it. A nil Site has none.
func (s *Site) Loopback() roster.Server { return s.embeddedAt("127.0.0.1") }

// Server returns the embedded server if r uses it. A nil Site has none.
func (s *Site) Server(r *roster.Roster) *rendezvous.Server {
	if s == nil || !s.embeds(r) {
		return nil
	}
	return s.server
}

// Given returns the first name or address that the user gave. A nil Site has none.
func (s *Site) Given() string {
	if s == nil || len(s.given) == 0 {
		return ""
	}
	return s.given[0].Host
}

// reach says from where an invite that carries r's addresses will work.
func (s *Site) reach(r *roster.Roster, port uint16) (text string, lanOnly bool) {
	if s == nil && r.Serverless() {
		return fmt.Sprintf("This invite works while %s is on, from anywhere that can reach it at %s.", r.Host().Name, strings.Join(r.HostAddrs(), " or ")), false
	}
	s = cmp.Or(s, new(Site)) // to another admin, every server is an outside one
	addrs := r.HostAddrs()
	if len(r.Servers()) > 0 {
		addrs = nil
		for _, server := range r.Servers() {
			addrs = append(addrs, server.Addrs...)
		}
	}
	ports := fmt.Sprintf("UDP port %d", port)
	if s.server != nil && s.embeds(r) {
		tcp := fmt.Sprintf("TCP port %d", s.server.TCPPort())
		if len(s.fronts) > 0 {
			tcp = "HTTPS to " + strings.Join(s.fronts, " or ")
		}
		ports = fmt.Sprintf("UDP ports %d, %d and %d and %s", port, s.server.Port(), s.server.Port()+1, tcp)
		defer func() { text = strings.TrimSpace(text + " " + s.warning) }()
	}
	outside := len(r.Servers()) > 1 || len(r.Servers()) == 1 && !s.embeds(r)
	public := slices.DeleteFunc(slices.Clone(addrs), endpoint.IsLocal)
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

// Close stops the embedded server, unless it was dropped before.
func (s *Site) Close() (err error) {
	if s.server != nil {
		s.closed.Do(func() { err = s.server.Close() })
	}
	return err
}
