package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"syscall"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/feature/names"
	"tunneld/internal/feature/routing"
	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/portmap"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/userspace"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
)

// A Machine is what a daemon needs of the system that it runs on; see docs/porting.md.
type Machine struct {
	Network     underlay.Network
	Proxy       func(*http.Request) (*url.URL, error) // nil for none
	CheckDevice func(name string) error               // would OpenDevice work?
	OpenDevice  func(name string, addrs []netip.Prefix, mtu int) (wgtun.Device, error)
	// DialInterface connects through the interface, and DialOutside around it, whatever the routes say.
	DialInterface func(ctx context.Context, name, network string, to netip.AddrPort) (net.Conn, error)
	DialOutside   dns.Dialer
	// ListenInterface takes only connections that came through the interface.
	ListenInterface func(name string, at netip.AddrPort) (net.Listener, error)
	LocalNetworks   func() ([]netip.Prefix, error)
	Kernel          func(iface string) routing.Kernel // nil leaves routes and the firewall alone
	DefaultRoute    func() portmap.Route              // nil turns port mapping off
	Resolver        names.Resolver                    // nil turns names off; see WithNames
	Upstream        dns.Answerer                      // asks the machine's own name servers
	Stack           *userspace.Stack                  // in place of an interface; see InUserspace
}

func (d *daemon) nodeConfig() node.Config {
	config := node.Config{
		Network:       d.Machine.Network,
		Proxy:         d.wayOut,
		Store:         d.store,
		FlowDir:       d.flowDir(),
		Meter:         &d.meter,
		Port:          d.Port,
		ServerPort:    d.ServerPort,
		LocalNetworks: d.Machine.LocalNetworks,
		Kernel:        d.kernel,
		DefaultRoute:  d.Machine.DefaultRoute,
		DialOutside:   d.Machine.DialOutside,
		Resolver:      d.Machine.Resolver,
		Upstream:      d.Machine.Upstream,
		Software:      roster.Software{Version: d.Version},
		Settings:      d.settings(),
		Log:           d.Log,
		OpenDevice: func(addrs []netip.Prefix, mtu int) (wgtun.Device, error) {
			return d.Machine.OpenDevice(d.Interface, addrs, mtu)
		},
	}
	if dial := d.Machine.DialInterface; dial != nil {
		config.DialTunnel = func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
			return dial(ctx, d.Interface, network, to)
		}
	}
	if d.Machine.Stack != nil {
		return config.InUserspace(d.Machine.Stack)
	}
	return config
}

// preflight finds what would keep a node from starting here. A joiner opens its
// interface last, when its invite is already spent.
func (d *daemon) preflight() error {
	if err := d.Machine.CheckDevice(d.Interface); err != nil {
		return err
	}
	conn, err := d.Machine.Network.Listen(d.Port)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("UDP port %d is in use; free it, or stop the daemon (process %d) and run `tunneld daemon --port N`",
			d.Port, os.Getpid())
	}
	if err != nil {
		return err
	}
	return conn.Close()
}
