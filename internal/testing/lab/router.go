//go:build linux

package lab

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
)

// A Kind is the way in which a site is attached to the internet.
type Kind string

// The kinds. Cone, Home and Leaky keep a socket's port for all destinations.
const (
	Public     Kind = "public"     // no router
	Cone       Kind = "cone"       // UDP from anyone reaches the LAN's first host
	Home       Kind = "home"       // only replies get in
	Leaky      Kind = "leaky"      // as Home, but a datagram that comes too early takes the port
	Sequential Kind = "sequential" // the next port for each new destination
	Random     Kind = "random"     // a random port for each new destination
	Web        Kind = "web"        // nothing gets out but TCP to port 443
)

const (
	firstHost = 10 // a LAN's first host is number 10

	firstCountedPort = 20000 // of a Sequential router
	countedPorts     = 4000
)

// A Router is a NAT with a LAN behind it.
type Router struct {
	// Machine is the router itself. Its interfaces are eth0 and the bridge lan.
	Machine *Host
	LAN     netip.Prefix

	kind  Kind
	lan6  netip.Prefix // invalid if the LAN has no IPv6
	hosts int
}

// Router makes a router at a new site. Like most real ones, all such routers
// have the LAN 192.168.1.0/24.
func (l *Lab) Router(name string, kind Kind) *Router {
	l.t.Helper()
	r := &Router{Machine: l.Machine(name), LAN: netip.MustParsePrefix("192.168.1.0/24"), kind: kind}
	l.newSite(r.Machine)
	if l.options.IPv6 {
		r.lan6 = r.Machine.site.subnet6(1)
		l.Core.IP("route add %s via %s", r.lan6, r.Machine.Addr6)
	}
	r.start()
	return r
}

// Router makes a second layer of NAT: a router on r's LAN, whose own LAN is the
// next /24.
func (r *Router) Router(name string, kind Kind) *Router {
	r.Machine.lab.t.Helper()
	inner := &Router{Machine: r.Host(name), LAN: netip.PrefixFrom(nth(r.LAN, 256), 24), kind: kind}
	inner.start()
	return inner
}

// Host makes a machine on the router's LAN.
func (r *Router) Host(name string) *Host {
	r.Machine.lab.t.Helper()
	h := r.Machine.lab.Machine(name)
	r.plug(h)
	return h
}

// Renumber gives a router that is plugged into the core another public IPv4
// address. It forgets its mappings, and the hosts behind it are told nothing.
func (r *Router) Renumber() {
	m := r.Machine
	m.lab.t.Helper()
	if m.Router != nil {
		m.lab.t.Fatalf("%s has no public address to change", m.Name)
	}
	m.IP("addr del %s/24 dev %s", m.Addr, uplink)
	m.Addr = m.address(m.site.range4(), int(m.Addr.As4()[3])+1)
	r.translate()
	r.Forget()
}

// Forget drops the router's mappings, as a restart would.
func (r *Router) Forget() {
	r.Machine.lab.t.Helper()
	r.Machine.Must(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) })
}

func (r *Router) plug(h *Host) {
	m := r.Machine
	m.lab.t.Helper()
	number := firstHost + r.hosts
	r.hosts++
	port := fmt.Sprintf("port%d", number)
	m.Cable(port, h)
	m.IP("link set %s master lan", port)
	h.site, h.Router = m.site, r
	h.Addr, h.Addr6 = h.address(r.LAN, number), netip.Addr{}
	if r.lan6.IsValid() {
		h.Addr6 = h.address(r.lan6, number)
	}
}

func (r *Router) start() {
	m := r.Machine
	m.lab.t.Helper()
	m.forward()
	// A bridge with no address of its own changes it as ports come and go.
	m.IP("link add lan up address 02:00:00:00:00:01 type bridge\naddr add %s/24 dev lan", nth(r.LAN, 1))
	if r.lan6.IsValid() {
		m.IP("addr add %s/64 dev lan", nth(r.lan6, 1))
	}
	r.filter()
	r.translate()
}

func (r *Router) filter() {
	r.Machine.lab.t.Helper()
	outbound, unasked := "", "drop"
	switch r.kind {
	case Web:
		outbound = "tcp dport 443"
	case Leaky:
		unasked = "accept" // and so tracked, which is what takes the port
	}
	r.Machine.Nft(`table inet firewall {
		chain forward {
			type filter hook forward priority filter; policy drop
			ct state established,related accept
			ct status dnat accept
			iifname "lan" %s accept
		}
		chain input {
			type filter hook input priority filter
			ct state established,related accept
			meta l4proto ipv6-icmp accept
			iifname %q %s
		}
	}`, outbound, uplink, unasked)
}

// translate installs the NAT rules, in place of any earlier ones.
func (r *Router) translate() {
	m := r.Machine
	m.lab.t.Helper()
	m.Nft(`table ip nat
		delete table ip nat
		table ip nat {
			chain out { type nat hook postrouting priority 100; }
			chain in { type nat hook prerouting priority -100; }
		}`)
	masquerade := "masquerade"
	switch r.kind {
	case Home, Leaky, Web:
	case Cone:
		m.Nft("add rule ip nat in iifname %q udp dport >= 1024 dnat to %s", uplink, nth(r.LAN, firstHost))
	case Sequential:
		r.countPorts()
	case Random:
		masquerade += " fully-random"
	default:
		m.lab.t.Fatalf("%q is no kind of router", r.kind)
	}
	m.Nft("add rule ip nat out oifname %q %s", uplink, masquerade)
}

// countPorts maps a counter to ports, since nft cannot use a number as a port.
func (r *Router) countPorts() {
	m := r.Machine
	m.lab.t.Helper()
	counter := fmt.Sprintf("numgen inc mod %d", countedPorts)
	m.Nft("add map ip nat ports { typeof %s : udp sport; }", counter)
	// In a user namespace nft cannot enlarge its socket to send them all at once.
	const batch = 1000
	for first := 0; first < countedPorts; first += batch {
		var elements strings.Builder
		for i := first; i < first+batch; i++ {
			fmt.Fprintf(&elements, "%d : %d, ", i, firstCountedPort+i)
		}
		m.Nft("add element ip nat ports { %s }", &elements)
	}
	m.Nft("add rule ip nat out oifname %q meta l4proto udp snat to %s : %s map @ports", uplink, m.Addr, counter)
}
