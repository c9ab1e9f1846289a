package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/base/settings"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/alerts"
	"tunneld/internal/feature/files"
	"tunneld/internal/feature/flows"
	"tunneld/internal/feature/forward"
	"tunneld/internal/feature/guests"
	"tunneld/internal/feature/logsync"
	"tunneld/internal/feature/names"
	"tunneld/internal/feature/people"
	"tunneld/internal/feature/portal"
	"tunneld/internal/feature/ports"
	"tunneld/internal/feature/relays"
	"tunneld/internal/feature/routing"
	"tunneld/internal/feature/signin"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/feature/versions"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/serverless"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/gossip"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// assemble builds the parts that need a roster. Each is made only of earlier ones.
func (n *Node) assemble() error {
	cfg, view, t, tasks, log := n.cfg, n.Roster, n.Transport, n.tasks, n.cfg.Log

	n.Access = add(n, access.NewGuard(view.Self(), log))
	n.Access.OnLapse = t.Lapse
	view.FollowFirst(n.Access.Follow)
	tasks.Go(func(ctx context.Context) { n.Access.WatchEnds(ctx, view) })
	tasks.Go(func(ctx context.Context) { n.Access.WatchSilence(ctx, view) })
	tasks.Go(func(ctx context.Context) { n.Access.WatchRules(ctx, view) })
	n.onClose(cfg.Meter.Watch(n.Access.Filter))
	n.Flows = add(n, &flows.Service{Config: flows.Config{Roster: view, Filter: n.Access.Filter, Guard: n.Access, Dir: cfg.FlowDir, Log: log}})
	n.recordFlows()
	router := routing.NewRouter(view)
	device, tunnel, err := n.openTunnel(router)
	if err != nil {
		return err
	}

	n.Standing = join.WatchStanding(view, cfg.Store, t, tasks, log)
	n.Control = control.New(control.Config{Roster: view, Mux: t.Mux, Drop: t.Drop, Failed: n.Standing.Heed, Tasks: tasks, Log: log})
	n.Control.Handle(t.Book.Topic)
	n.Control.Handle(gossip.Topic(view, log))
	finder := add(n, serverless.Start(serverless.Config{Roster: view, Transport: t, Control: n.Control, Tasks: tasks}))
	n.SignIn, err = signin.New(signin.Config{
		Roster: view, Store: cfg.Store, Mux: t.Mux, Control: n.Control, HTTP: cfg.providerClient(), Tasks: tasks, Log: log,
	})
	if err != nil {
		return err
	}
	n.Authority = authority.Start(authority.Config{
		Key: n.key, Roster: view, Store: cfg.Store, Transport: t, Control: n.Control, Examiner: n.SignIn, Site: n.site,
		Network: cfg.Network, Proxy: cfg.Proxy, Tasks: tasks, Log: log,
	})
	add(n, n.SignIn).Start(n.Authority, n.Authority.Tests)
	software := add(n, versions.New(versions.Config{
		Software: cfg.Software, Roster: view, Signer: n.Authority, Control: n.Control, Servers: t.Servers, Levels: t.Levels,
		Tasks: tasks, Log: log,
	}))
	add(n, logsync.Start(logsync.Config{Roster: view, Store: cfg.Store, Mux: t.Mux, Control: n.Control, Tasks: tasks, Log: log}))
	add(n, alerts.Alerts{Roster: view})
	add(n, people.Notices{Roster: view})
	n.Observer = &status.Observer{Config: status.Config{
		Roster: view, Transport: t, Started: time.Now(), Online: finder.Online, Superseded: view.Superseded,
		Limits: func(m roster.Member) string { return cmp.Or(software.Limits(m), n.Access.Limits(m)) },
	}}
	n.Relays = add(n, relays.Start(relays.Config{
		Roster: view, Signer: n.Authority, Transport: t, Status: n.Observer.Status, Mapped: n.mapped,
		Counters: &cfg.Meter.Counters, Tasks: tasks, Log: log,
	}))
	n.limitRelay()

	n.Routing, err = routing.Start(routing.Config{
		Roster: view, Signer: n.Authority, Store: cfg.Store, Control: n.Control, Paths: t.Socket, Peers: n.Observer.Peers,
		Router: router, Refresh: tunnel.Refresh, Rules: n.Access.Filter.Rules, Serve: n.Access.Serve, Traffic: n.Access.Filter,
		Kernel: cfg.Kernel, Carrier: cfg.Carrier, DialOutside: cfg.DialOutside, Network: cfg.Network, Port: cfg.Port, Tasks: tasks, Log: log,
	})
	if err != nil {
		return err
	}
	tasks.Go(add(n, n.Routing).FollowHeirs)
	n.Names = add(n, names.Start(names.Config{
		Roster: view, Mux: t.Mux, Resolver: cfg.Resolver, Upstream: cfg.Upstream, Enabled: func() bool { return n.enabled(settings.DNS) },
		Exit: &n.Routing.Exit, IsExitFor: n.Routing.IsExitFor, HasSubnets: n.Routing.HasSubnets, Lookup: cfg.Network.Resolve,
		Online: n.Observer.WhoIsOnline, Route: router.Route, Rules: n.Access.Filter.Rules,
		DialTunnel: cfg.DialTunnel, DialSelf: cfg.dialSelf, DialLAN: n.Routing.DialLAN,
		Tasks: tasks, Log: log,
	}))
	sharer := add(n, names.Share(n.Names, n.Routing))
	n.Guests = add(n, guests.Start(guests.Config{
		Roster: view, Signer: n.Authority, Raise: n.Authority.Raise, Key: n.key, Store: cfg.Store, Network: cfg.Network, Address: n.site.Given(),
		Mux: t.Mux, Control: n.Control, Shuns: t.Shuns, Tunnel: tunnel, Userspace: cfg.Userspace, Filter: n.Access.Filter,
		Names: sharer, Counters: &cfg.Meter.Counters, Tasks: tasks, Log: log,
	}))
	n.Portal, err = portal.Start(portal.Config{
		Roster: view, Store: cfg.Store, Gateway: n.Guests, Exit: n.Routing.Exit.Get, Listen: cfg.Network.ListenTCP,
		SignIn: func(ctx context.Context, redirect string) (portal.SignIn, error) {
			return n.SignIn.BeginVisit(ctx, redirect)
		},
		HTTP: n.SignIn.HTTP, Tasks: tasks, Log: log,
	})
	if err != nil {
		return err
	}
	add(n, n.Portal)
	n.Streams = &stream.Streams{Roster: view, Mux: t.Mux, OnOpen: n.Flows.Opened, OnDenial: n.Flows.Denied, Shuns: t.Shuns, Tasks: tasks}
	n.Files = files.Start(n.Streams, n.Flows)
	n.Forward = forward.Start(forward.Config{
		Streams: n.Streams, Guard: n.Flows, DialLocal: cfg.DialLocal, Listener: cfg.Listener, Userspace: cfg.Userspace,
		Resolve: n.Names.Resolve, Route: router.Route, Rules: n.Access.Filter.Rules, Ping: n.Observer.Ping,
	})
	if cfg.Kernel != nil {
		add(n, &ports.Watcher{Config: ports.Config{
			Roster: view, Conflicts: cfg.Kernel.Conflicts, Own: t.Socket.Port(), Guests: n.Guests.Port, Portal: n.Portal.Port,
			Server: n.site.Server, ListenTCP: n.hosting.ListenTCP,
		}})
	}
	add(n, n.keepInterface(device, tunnel))
	n.open()
	software.Start()
	return nil
}

func (n *Node) openTunnel(router mux.Router) (wgtun.Device, *mux.Tunnel, error) {
	r, me := n.Roster.Current(), ledger.Me(n.Roster)
	device, err := n.cfg.OpenDevice([]netip.Prefix{
		netip.PrefixFrom(me.IPv4, r.Range4().Bits()),
		netip.PrefixFrom(me.IPv6, r.Range6().Bits()),
	}, n.cfg.MTU)
	if err != nil {
		return nil, nil, err
	}
	tunnel, err := mux.NewTunnel(n.Transport.Mux, mux.TunnelConfig{Device: device, Router: router, Filter: n.Access.Filter})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot start the tunnel: %w", err)
	}
	return device, add(n, tunnel), nil
}

// open lets peers in, once every part is there to answer them.
func (n *Node) open() {
	t := n.Transport
	n.Control.Start()
	n.onClose(func() error {
		t.Accept(false)
		return errors.Join(n.unmapPort(), n.Control.Close())
	})
	t.OnCall(n.Control.Open) // every link starts with a stream, whose receiver adds the conversation
	n.Roster.Follow(t.Follow)
	t.Accept(true)
	t.Servers.Start()
	n.mapPort()
	for _, peer := range t.Mux.Linked() { // a joiner's, to the host
		n.Control.Open(peer)
	}
}
