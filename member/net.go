package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/userspace"
	"tunneld/policy"
)

// idleHTTP is how long HTTPClient keeps a connection that it does not use.
const idleHTTP = 90 * time.Second

var families = map[string]userspace.Family{"": userspace.Both, "4": userspace.IPv4, "6": userspace.IPv6}

// A target is a network and an address, taken apart.
type target struct {
	family userspace.Family
	host   string
	port   uint16
}

func parseTarget(protocol, network, address string) (t target, err error) {
	version, ok := strings.CutPrefix(network, protocol)
	if t.family = families[version]; !ok || t.family == 0 {
		return t, net.UnknownNetworkError(network)
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return t, err
	}
	port, err := net.LookupPort(protocol, service)
	t.host, t.port = host, uint16(port)
	return t, err
}

// Listen is [net.Listen] on the member's addresses, for "tcp", "tcp4" or "tcp6". The
// host may be left out, and port 0 picks a free one. A listener that has IPv4 also
// takes what peers send with `tunneld forward` and `tunneld nc`.
func (m *Member) Listen(network, address string) (net.Listener, error) {
	return listen(m, "tcp", network, address, m.stack.Listen)
}

// ListenPacket is Listen for "udp", "udp4" or "udp6".
func (m *Member) ListenPacket(network, address string) (net.PacketConn, error) {
	return listen(m, "udp", network, address, m.stack.ListenUDP)
}

func listen[Socket interface{ Close() error }](
	m *Member, protocol, network, address string, open func(userspace.Family, uint16) (Socket, error),
) (none Socket, _ error) {
	t, err := parseTarget(protocol, network, address)
	if err == nil {
		t.family, err = m.ownFamily(t)
	}
	if err == nil {
		var socket Socket
		if socket, err = open(t.family, t.port); err == nil && m.Err() == nil {
			return socket, nil
		} else if err == nil { // Close may have missed it
			socket.Close()
			err = m.Err()
		}
	}
	return none, &net.OpError{Op: "listen", Net: network, Addr: givenAddr{network, address}, Err: m.explain(err)}
}

// ownFamily returns which of the member's addresses t stands for.
func (m *Member) ownFamily(t target) (userspace.Family, error) {
	addr, err := netip.ParseAddr(t.host)
	if t.host == "" || addr.IsUnspecified() {
		return t.family, nil
	}
	if err == nil {
		t.family &= userspace.FamilyOf(addr.Unmap())
	}
	self := m.Self()
	if found, _ := m.node.Load().Roster.Current().Find(t.host); found.ID != self.ID || t.family == 0 {
		return 0, fmt.Errorf("%w: this member has %s and %s; leave the host out to listen on both", syscall.EADDRNOTAVAIL, self.IPv4, self.IPv6)
	}
	return t.family, nil
}

// Dial is [net.Dialer.DialContext] through the session, for TCP or UDP. The host is a member's
// name or address, this member's included, a record or a forwarded name, or lies in an
// approved subnet. Dial never connects by the machine's own network, but while the session has
// subnets it asks the machine's resolver for other names with a dot. A TCP connection has
// CloseWrite.
func (m *Member) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := m.dial(ctx, network, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: givenAddr{network, address}, Err: m.explain(err)}
	}
	return conn, nil
}

func (m *Member) dial(ctx context.Context, network, address string) (net.Conn, error) {
	protocol := "tcp"
	if strings.HasPrefix(network, "udp") {
		protocol = "udp"
	}
	t, err := parseTarget(protocol, network, address)
	if err != nil {
		return nil, err
	}
	r, err := m.up()
	if err != nil {
		return nil, err
	}
	addrs, err := r.resolve(ctx, t)
	if err != nil {
		return nil, err
	}
	if protocol == "udp" {
		return m.dialUDP(r, netip.AddrPortFrom(addrs[0].Unmap(), t.port))
	}
	conn, err := r.Forward.ReachAny(ctx, m.stack.Dial, addrs, t.port)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err() // bare, so that a deadline counts as a timeout
	} else if err != nil {
		return nil, err
	}
	return conn.(net.Conn), nil
}

func (m *Member) dialUDP(r *running, to netip.AddrPort) (net.Conn, error) {
	if _, err := r.Forward.Via(to.Addr(), policy.UDP(to.Port())); err != nil {
		return nil, err
	}
	return m.stack.DialUDP(to)
}

// resolve returns at least one address of t's family.
func (r *running) resolve(ctx context.Context, t target) (addrs []netip.Addr, err error) {
	if t.host == "" {
		t.host = r.self.ID.String()
	}
	r.awaitNewcomer(ctx, t.host)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	_, notAddr := netip.ParseAddr(t.host)
	if found, ok := r.Roster.Current().Find(t.host); ok && notAddr != nil {
		if t.family == userspace.IPv6 {
			return []netip.Addr{found.IPv6}, nil
		}
		return []netip.Addr{found.IPv4}, nil
	}
	if addrs, err = r.Names.Resolve(ctx, t.host); errors.Is(err, dns.ErrUnknownName) {
		return nil, &net.DNSError{Err: "no member has that name", Name: t.host, IsNotFound: true}
	} else if err != nil {
		return nil, err
	}
	addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return userspace.FamilyOf(a.Unmap())&t.family == 0 })
	if len(addrs) == 0 {
		return nil, &net.AddrError{Err: "no address of that version of IP", Addr: t.host}
	}
	return addrs, nil
}

// HTTPClient returns a client that connects by Dial, and so by no proxy.
func (m *Member) HTTPClient() *http.Client { return &http.Client{Transport: m.web} }

// A givenAddr is an address as the caller wrote it, for errors.
type givenAddr struct{ network, address string }

func (a givenAddr) Network() string { return a.network }
func (a givenAddr) String() string  { return a.address }
