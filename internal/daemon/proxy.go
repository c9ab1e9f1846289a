package daemon

import (
	"cmp"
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

// A proxyServer serves SOCKS5 and HTTP, whether or not the node is up.
type proxyServer struct {
	store.Proxy
	stop    func()
	trouble error // why the stored address is not served
}

// startProxy fails over a flag's address. Over a stored one the daemon runs on,
// since only a running daemon can be given another.
func (d *daemon) startProxy(prefs store.Prefs) error {
	stored := prefs.Proxy()
	err := d.moveProxy(store.Proxy{Address: cmp.Or(d.Socks, stored.Address), Password: cmp.Or(d.SocksPassword, stored.Password)}, prefs)
	if err != nil && !d.Socks.IsValid() {
		d.Log.Warn("no proxy", "reason", err)
		d.proxy.Store(&proxyServer{stop: func() {}, trouble: err})
		return nil
	}
	return err
}

func (d *daemon) setProxy(_ context.Context, req api.Proxy) (api.Proxy, error) {
	prefs, err := d.store.Prefs()
	if err != nil {
		return api.Proxy{}, err
	}
	next := store.Proxy{Address: req.Address, Password: cmp.Or(req.Password, d.servedProxy().Password, d.SocksPassword, prefs.Proxy().Password)}
	if err := d.moveProxy(next, prefs); err != nil {
		return api.Proxy{}, err
	}
	return api.Proxy{Address: next.Address, Protected: d.servedProxy().Password != ""}, d.store.UpdatePrefs(func(p *store.Prefs) { p.SetProxy(next) })
}

// moveProxy serves next from now on, or nothing if its address is zero. If that
// fails, the proxy stays as it was.
func (d *daemon) moveProxy(next store.Proxy, prefs store.Prefs) error {
	address, last := next.Address, d.servedProxy()
	switch {
	case len(next.Password) > proxy.MaxPassword:
		return api.Errorf(api.CodeInvalid, "the proxy's password is longer than the %d bytes that SOCKS5 can carry; choose a shorter one", proxy.MaxPassword)
	case !address.IsValid():
		d.stopProxy()
		return nil
	case next == last:
		return nil
	}
	if err := checkProxyHidden(prefs.Exposed, address); err != nil {
		return err
	}
	if last.Address.Port() == address.Port() { // the two may not be able to share it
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
	d.serveProxy(next, listener)
	return nil
}

func (d *daemon) serveProxy(served store.Proxy, listener net.Listener) {
	if isOpen(served) {
		d.Log.Warn("the proxy has no password, so whoever reaches it can act as this member", "address", served.Address)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		proxy.Serve(ctx, listener, proxy.Config{Dial: d.reach, DialUDP: d.reachUDP, Password: served.Password, Log: d.Log})
	})
	d.proxy.Store(&proxyServer{Proxy: served, stop: func() { cancel(); serving.Wait() }})
}

// isOpen reports whether other machines can use a proxy with no password.
func isOpen(p store.Proxy) bool { return p.Password == "" && !p.Address.Addr().IsLoopback() }

func (d *daemon) stopProxy() {
	if p := d.proxy.Swap(nil); p != nil {
		p.stop()
	}
}

func (d *daemon) servedProxy() store.Proxy {
	if p := d.proxy.Load(); p != nil {
		return p.Proxy
	}
	return store.Proxy{}
}

func (d *daemon) proxyAddress() netip.AddrPort { return d.servedProxy().Address }

func (d *daemon) reach(ctx context.Context, host string, port uint16) (splice.Conn, error) {
	n := d.current().node
	if n == nil {
		return nil, fmt.Errorf("%w: %w", syscall.ENETUNREACH, errDown)
	}
	return n.Forward.Reach(ctx, n.Dialer("tcp"), host, port)
}

func (d *daemon) reachUDP(ctx context.Context, host string, port uint16) (net.Conn, error) {
	n := d.current().node
	if n == nil {
		return nil, errDown
	}
	return n.Forward.ReachUDP(ctx, n.Dialer("udp"), host, port)
}

// reportMode adds to a status how apps here get into the tunnel.
func (d *daemon) reportMode(report *api.Status) {
	report.Userspace, report.Socks = d.Machine.Stack != nil, d.proxyAddress()
	switch p := d.proxy.Load(); {
	case p == nil:
	case p.trouble != nil:
		report.Notices = append(report.Notices, fmt.Sprintf("There is no proxy: %v.", p.trouble))
	case isOpen(p.Proxy):
		report.Notices = append(report.Notices, fmt.Sprintf(
			"The proxy has no password, so whoever reaches %s can act as this member. `tunneld up --socks %d` keeps it on loopback, and --socks-password-file gives it one.",
			p.Address, p.Address.Port()))
	}
}
