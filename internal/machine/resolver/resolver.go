// Package resolver makes the machine ask our name server: through
// systemd-resolved if resolv.conf shows it to be in charge, and else by editing
// that file. Other names must outlive whatever befalls us.
package resolver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
)

// Path is where programs learn whom to ask.
const Path = "/etc/resolv.conf"

// helperTimeout bounds one use of systemd-resolved or resolvconf.
const helperTimeout = 3 * time.Second

// daemonRange holds the address of each daemon's server. No other machine can
// reach loopback, and once a daemon is dead its address refuses at once, which
// sends programs on to the next server.
var daemonRange = netip.MustParsePrefix("127.107.0.0/16")

// A Plan is what a node wants of the machine's resolver.
type Plan struct {
	Addr         netip.Addr // the node's, on its interface
	Domain       string
	ReverseZones []string
	Forwards     []string // further domains for which our server is asked
	// Exclusive asks for every name, with no other server to fall back on.
	Exclusive bool
	// Answer must be the same from one Apply to the next, until Restore.
	Answer dns.Answerer
}

func (p Plan) entry(addr netip.Addr) entry {
	e := entry{addr: addr, exclusive: p.Exclusive, forwards: p.Forwards}
	if p.Domain != roster.DefaultDomain {
		e.domain = p.Domain
	}
	return e
}

// A System is one daemon's hold on the machine's resolver. Calls to Apply, Divert
// and Restore must not overlap; the rest is safe for concurrent use.
type System struct {
	file     file
	device   string
	loopback netip.Addr

	server   atomic.Pointer[server]
	diverted atomic.Pointer[server] // takes stray lookups; see Divert
	linked   bool                   // systemd-resolved has our settings
	captor   atomic.Pointer[entry]  // our server, while systemd-resolved sends it names
}

// New describes the resolver that the file at path configures, for the daemon
// with this state folder and interface. It touches nothing.
func New(path, stateDir, device string) *System {
	stateDir, _ = filepath.Abs(stateDir)
	sum, addr := sha256.Sum256([]byte(stateDir)), daemonRange.Addr().As4()
	copy(addr[2:], sum[:])
	return &System{
		file:     file{path, filepath.Join(stateDir, "resolv.conf.backup")},
		device:   device,
		loopback: netip.AddrFrom4(addr),
	}
}

// Apply makes the machine follow the plan. Call it again when the plan or the
// file changes: what another program has written becomes the new original.
func (s *System) Apply(ctx context.Context, plan Plan) error {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	_, c, err := s.file.read()
	if err != nil {
		return err
	}
	if c.byResolved() && s.useResolved(ctx, plan) == nil {
		return s.leaveFile()
	}
	s.leaveResolved(ctx)
	if err := s.listen(s.loopback, plan.Answer); err != nil {
		return err
	}
	_ = s.deleteRecord(ctx) // it names the same server, and Restore tries again
	return s.file.edit(func(c conf) conf { return c.with(plan.entry(s.loopback)) })
}

// Restore undoes Apply, even that of an earlier daemon which was killed.
func (s *System) Restore() error {
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	s.leaveResolved(ctx)
	err := s.leaveFile()
	if err == nil {
		err = s.deleteRecord(ctx)
	}
	return errors.Join(err, s.server.Swap(nil).close())
}

func (s *System) useResolved(ctx context.Context, plan Plan) error {
	return withLink(ctx, s.device, func(l link) error {
		// It asks a link's server through that link, where loopback is out of reach.
		if err := s.listen(plan.Addr, plan.Answer); err != nil {
			return err
		}
		s.linked = true
		s.captor.Store(new(plan.entry(plan.Addr)))
		return l.set(ctx, plan)
	})
}

func (s *System) leaveResolved(ctx context.Context) {
	if s.linked {
		// This fails if the interface or systemd-resolved is gone, and the settings with it.
		_ = withLink(ctx, s.device, func(l link) error { return l.call(ctx, "RevertLink") })
		s.linked = false
		s.captor.Store(nil)
	}
}

func (s *System) leaveFile() error {
	// A block that is cut short may have lost our line, but our backup shows that it is ours.
	if _, c, err := s.file.read(); c.has(s.loopback) || c.damaged && !errors.Is(err, fs.ErrNotExist) {
		if err := s.file.edit(func(c conf) conf { return c.without(s.loopback) }); err != nil {
			return fmt.Errorf("cannot restore the resolver from %s: %w", s.file.backup, err)
		}
	}
	return s.file.dropBackup()
}

// Forward asks the servers that the machine would use without tunneld.
func (s *System) Forward(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	_, c, err := s.file.read()
	if err != nil {
		return nil, err
	}
	return dns.Forward(ctx, dns.Dial, onPort(c.earlier()...), query)
}

// AskSiblings asks this machine's other daemons, each of which has a session of
// its own, for a member's name. It returns nil if none knows it.
func (s *System) AskSiblings(ctx context.Context, query *dns.Msg) *dns.Msg {
	_, c, _ := s.file.read()
	reply, err := dns.Forward(ctx, dns.Dial, onPort(c.after(s.loopback)...), query)
	if err != nil || !reply.Authoritative {
		return nil
	}
	return reply
}

// SiblingFor returns the narrowest domain or forward of another daemon on this machine that
// holds a name, and that daemon's server. The zone is empty if there is none.
func (s *System) SiblingFor(name string) (zone string, server netip.AddrPort) {
	_, c, _ := s.file.read()
	later := c.after(s.loopback)
	for _, e := range c.daemons {
		if theirs := e.zoneOf(name); len(theirs) > len(zone) && slices.Contains(later, e.addr) {
			zone, server = theirs, netip.AddrPortFrom(e.addr, dns.Port)
		}
	}
	return zone, server
}

// Bypass returns the servers for tunneld's own lookup of a host while others' would go
// through the tunnel, and otherwise none.
func (s *System) Bypass(host string) []netip.AddrPort {
	_, c, _ := s.file.read()
	captor, diverted := s.captor.Load(), s.diverted.Load()
	takes := func(e entry) bool { return e.exclusive || e.zoneOf(roster.FoldDomain(host)) != "" }
	if diverted == nil && !slices.ContainsFunc(c.daemons, takes) && (captor == nil || !takes(*captor)) {
		return nil
	}
	servers := c.earlier()
	if uplinks, err := os.ReadFile(resolvedUplinks); err == nil && c.byResolved() {
		servers = nameservers(string(uplinks))
	}
	if captor != nil {
		servers = remove(servers, captor.addr)
	}
	// A forwarder on this machine is diverted too, so ask whom it would have asked.
	if diverted != nil && !slices.ContainsFunc(servers, func(addr netip.Addr) bool { return !addr.IsLoopback() }) {
		servers = append(diverted.detour.Intended(), servers...)
	}
	return onPort(servers...)
}

func onPort(addrs ...netip.Addr) (servers []netip.AddrPort) {
	for _, addr := range addrs {
		servers = append(servers, netip.AddrPortFrom(addr, dns.Port))
	}
	return servers
}

// HasAddr reports whether programs can use addr as this machine's.
func (*System) HasAddr(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}
