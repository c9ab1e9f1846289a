package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"tunneld/internal/api"
	"tunneld/internal/base/splice"
	"tunneld/internal/feature/forward/proxy"
	"tunneld/internal/session/store"
)

// A proxyServer serves SOCKS5 and HTTP CONNECT, whether or not the node is up.
type proxyServer struct {
	address netip.AddrPort
	stop    func()
	trouble error // why the stored address is not served
}

// startProxy fails over a flag's address. Over a stored one the daemon runs on,
// since only a running daemon can be given another.
func (d *daemon) startProxy(prefs store.Prefs) error {
	if d.Socks.IsValid() {
		return d.moveProxy(d.Socks, prefs)
	}
	if err := d.moveProxy(prefs.Socks, prefs); err != nil {
		d.Log.Warn("no proxy", "reason", err)
		d.proxy.Store(&proxyServer{stop: func() {}, trouble: err})
	}
	return nil
}

func (d *daemon) setProxy(_ context.Context, req api.Proxy) (api.Proxy, error) {
	prefs, err := d.store.Prefs()
	if err == nil {
		err = d.moveProxy(req.Address, prefs)
	}
	if err != nil {
		return api.Proxy{}, err
	}
	return req, d.store.UpdatePrefs(func(p *store.Prefs) { p.Socks = req.Address })
}

// moveProxy serves at address from now on, or nowhere if it is zero. If that
// fails, the proxy stays where it was.
func (d *daemon) moveProxy(address netip.AddrPort, prefs store.Prefs) error {
	if !address.IsValid() {
		d.stopProxy()
		return nil
	}
	last := d.proxyAddress()
	if address == last {
		return nil
	}
	if err := checkProxyHidden(prefs.Exposed, address); err != nil {
		return err
	}
	if last.Port() == address.Port() { // the two may not be able to share it
		d.stopProxy()
	}
	network := "tcp"
	if address.Addr().Is4() { // or 0.0.0.0 would take in IPv6 too
		network = "tcp4"
	}
	listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(address))
	if err != nil {
		err = fmt.Errorf("cannot start the proxy (%w); give --socks another address", err)
		return errors.Join(err, d.moveProxy(last, prefs))
	}
	d.stopProxy()
	d.serveProxy(address, listener)
	return nil
}

func (d *daemon) serveProxy(address netip.AddrPort, listener net.Listener) {
	if !address.Addr().IsLoopback() {
		d.Log.Warn("the proxy has no password, so whoever reaches it can act as this member", "address", address)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { proxy.Serve(ctx, listener, d.reach, d.Log) })
	d.proxy.Store(&proxyServer{address: address, stop: func() { cancel(); serving.Wait() }})
}

func (d *daemon) stopProxy() {
	if p := d.proxy.Swap(nil); p != nil {
		p.stop()
	}
}

func (d *daemon) proxyAddress() netip.AddrPort {
	if p := d.proxy.Load(); p != nil {
		return p.address
	}
	return netip.AddrPort{}
}

func (d *daemon) reach(ctx context.Context, host string, port uint16) (splice.Conn, error) {
	n := d.current().node
	if n == nil {
		return nil, fmt.Errorf("%w: %w", syscall.ENETUNREACH, errDown)
	}
	if stack := d.Machine.Stack; stack != nil {
		return n.Forward.Reach(ctx, stack.Dial, host, port)
	}
	dial := func(ctx context.Context, to netip.AddrPort) (net.Conn, error) { return d.dialInterface(ctx, "tcp", to) }
	return n.Forward.Reach(ctx, dial, host, port)
}

// dialInterface leaves by the tunnel even where a route of the machine's is better.
func (d *daemon) dialInterface(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error { return bindToDevice(socket, d.Interface) }}
	return dialer.DialContext(ctx, network, to.String())
}

// reportMode adds to a status how apps here get into the tunnel.
func (d *daemon) reportMode(report *api.Status) {
	report.Userspace, report.Socks = d.Machine.Stack != nil, d.proxyAddress()
	switch p := d.proxy.Load(); {
	case p == nil:
	case p.trouble != nil:
		report.Notices = append(report.Notices, fmt.Sprintf("There is no proxy: %v.", p.trouble))
	case !p.address.Addr().IsLoopback():
		report.Notices = append(report.Notices, fmt.Sprintf(
			"The proxy has no password, so whoever reaches %s can act as this member. `tunneld up --socks %d` keeps it on loopback.",
			p.address, p.address.Port()))
	}
}
