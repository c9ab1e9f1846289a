package simnet

import "net/netip"

// A Place is a [*Host] or a [*Router].
type Place interface{ site() *node }

// A node is what hosts and routers have in common: a place in the tree.
type node struct {
	net    *Net
	name   string
	id     int
	host   *Host // one of host and router is set
	router *Router

	up    *Router    // nil for a site
	addr  netip.Addr // IPv4, on up's LAN or on the core
	moves int        // counts changes of address
	mtu   int        // of a site; 0 for no limit
}

// nextHops says where a LAN or the core sends each address next.
type nextHops map[netip.Addr]*node

func (n *Net) newNode(name string) node {
	n.lastNode++
	return node{net: n, name: name, id: n.lastNode}
}

// nextHopsOf returns the nextHops of r's LAN, or for nil, of the core.
func (n *Net) nextHopsOf(r *Router) nextHops {
	if r == nil {
		return n.sites
	}
	return r.nextHops
}

// plug gives the node a fresh address behind up, or for nil, on the core.
func (nd *node) plug(up *Router) {
	n := nd.net
	delete(n.nextHopsOf(nd.up), nd.addr)
	if up == nil {
		n.lastSite++
		nd.addr = netip.AddrFrom4([4]byte{198, 18, byte(n.lastSite), byte(2 + n.lastSite>>8)})
	} else {
		nd.addr = up.lease()
	}
	nd.up = up
	nd.moves++
	n.nextHopsOf(up)[nd.addr] = nd
}

func (nd *node) site() *node {
	for nd.up != nil {
		nd = &nd.up.node
	}
	return nd
}

// history grows whenever the node or a router above it changes its address.
func (nd *node) history() int {
	if nd.up == nil {
		return nd.moves
	}
	return nd.moves + nd.up.history()
}

// String returns the name.
func (nd *node) String() string { return nd.name }

// Addr returns the IPv4 address on the network that it is plugged into.
func (nd *node) Addr() (addr netip.Addr) {
	nd.net.locked(func() { addr = nd.addr })
	return addr
}

// PublicAddr returns the IPv4 address of its site, which is 198.18.N.2.
func (nd *node) PublicAddr() (addr netip.Addr) {
	nd.net.locked(func() { addr = nd.site().addr })
	return addr
}

// SetMTU makes its site silently drop larger IP packets on their way to or from
// the core. 0 lifts the limit.
func (nd *node) SetMTU(mtu int) { nd.net.locked(func() { nd.site().mtu = mtu }) }

func (nd *node) carries(size int) bool { return nd.mtu == 0 || size <= nd.mtu }

// ipv6 returns 2001:db8:network::host.
func ipv6(network, host int) netip.Addr {
	return netip.AddrFrom16([16]byte{
		0x20, 0x01, 0x0d, 0xb8, byte(network >> 8), byte(network), 14: byte(host >> 8), 15: byte(host),
	})
}
