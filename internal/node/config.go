package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"runtime"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/base/settings"
	"tunneld/internal/feature/forward"
	"tunneld/internal/feature/metrics"
	"tunneld/internal/feature/names"
	"tunneld/internal/feature/routing"
	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/portmap"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/userspace"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// defaultMTU lets a sealed packet cross a 1500-byte path whole, by IPv6 or by a relay.
// On a narrower path, punch splits it.
const defaultMTU = 1420

// Config is what a node needs of its machine.
type Config struct {
	Network underlay.Network
	// Proxy, which may be nil, names the proxy on the way to a server's TCP port.
	Proxy func(*http.Request) (*url.URL, error)
	// Providers, if not nil, replaces Network and Proxy as the way to OpenID providers.
	Providers http.RoundTripper
	// Store stays the caller's, and must outlive the node.
	Store *store.Store
	// Port is the one UDP port for peers and servers.
	Port uint16
	// ServerPort is the first of an embedded rendezvous's two; 0 is the usual one.
	ServerPort uint16
	MTU        int // 0 is the usual one
	// Meter, which may be nil, takes the counts of traffic and drops.
	Meter *metrics.Meter
	// FlowDir is the folder of the flow log, should the settings ask for one.
	FlowDir string
	// OpenDevice makes the interface, which the node closes.
	OpenDevice func(addrs []netip.Prefix, mtu int) (wgtun.Device, error)
	// DialLocal reaches the node's own virtual address; nil is [forward.DialKernel].
	DialLocal forward.Dialer
	// DialTunnel connects through the device, whatever the machine's routes say. With nil, no
	// office's name server is reached.
	DialTunnel dns.Dialer
	// DialOutside connects by the machine's own network; nil is [dns.Dial].
	DialOutside dns.Dialer
	// Listener, which may be nil, finds the listeners inside this process.
	Listener forward.Listeners
	// Userspace says that the device is no interface; see [Config.InUserspace].
	Userspace bool
	// LocalNetworks lists what a session's range must stay clear of.
	LocalNetworks func() ([]netip.Prefix, error)
	// Kernel, which may be nil, sets up subnet routes, exit nodes and forwarding.
	Kernel routing.Kernel
	// Carrier, which may be nil, forwards in its stead, and Upstream then answers for an exit node.
	Carrier  routing.Carrier
	Upstream dns.Answerer
	// DefaultRoute names the router to ask for a port mapping. With nil, none is asked.
	DefaultRoute func() portmap.Route
	// Resolver is made to answer for members' names. With nil, none is.
	Resolver names.Resolver
	// Software is what the node tells the admins that it runs; only its Version counts.
	Software roster.Software
	// Settings are those at the start; see [Node.Configure].
	Settings settings.Values
	Log      *slog.Logger
}

// InUserspace puts a stack in place of the interface, so that the node needs no
// privilege and leaves the machine's routes, firewall and resolver alone.
func (c Config) InUserspace(stack *userspace.Stack) Config {
	c.Userspace, c.Kernel, c.Resolver, c.LocalNetworks = true, nil, nil, nil
	c.OpenDevice, c.Listener, c.Carrier = stack.Open, stack.Listener, stack
	c.DialLocal = func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
		return stack.DialExposed(ctx, to.Port())
	}
	c.DialTunnel = func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
		if network == "udp" {
			return stack.DialUDP(to)
		}
		return stack.Dial(ctx, to)
	}
	return c
}

// dialSelf reaches a name server at the node's own address. In userspace that may be an exposed port.
func (c Config) dialSelf(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	switch {
	case !c.Userspace:
		return dns.DialNeighbour(ctx, network, to)
	case network == "tcp" && c.Listener(to) == nil:
		return c.DialLocal(ctx, to)
	}
	return c.DialTunnel(ctx, network, to)
}

func (c Config) withDefaults() Config {
	c.MTU = cmp.Or(c.MTU, defaultMTU)
	c.Meter = cmp.Or(c.Meter, new(metrics.Meter))
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	c.Software.Level, c.Software.System = roster.MaxLevel, runtime.GOOS+"/"+runtime.GOARCH
	if c.DialTunnel == nil {
		c.DialTunnel = func(context.Context, string, netip.AddrPort) (net.Conn, error) { return nil, errors.ErrUnsupported }
	}
	if c.DialOutside == nil {
		c.DialOutside = dns.Dial
	}
	if c.DialLocal == nil {
		c.DialLocal = forward.DialKernel
	}
	return c
}

func (c Config) localNetworks() ([]netip.Prefix, error) {
	if c.LocalNetworks == nil {
		return nil, nil
	}
	local, err := c.LocalNetworks()
	if err != nil {
		return nil, fmt.Errorf("cannot list this machine's networks: %w", err)
	}
	return local, nil
}
