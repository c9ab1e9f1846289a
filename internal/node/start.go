package node

import (
	"context"
	"errors"
	"net/netip"

	"tunneld/identity"
	"tunneld/internal/base/settings"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/rendezvous"
)

func newNode(cfg Config, key identity.Key, l *ledger.Ledger) *Node {
	n := &Node{Roster: l, cfg: cfg.withDefaults(), key: key, tasks: task.NewGroup(context.Background()), broken: task.NewSignal()}
	n.settings.Store(&cfg.Settings)
	return n
}

// Host founds a session and comes up as its host. On an error nothing has changed.
func Host(ctx context.Context, cfg Config, name string, opts store.Hosting) (_ *Node, err error) {
	key := identity.NewKey()
	n := newNode(cfg, key, ledger.New(key, key.ID(), cfg.Log))
	defer n.closeIf(&err)

	founding := roster.Founding{Name: name, Software: n.cfg.Software}
	if founding.Servers, err = authority.ParseLocators(opts.Rendezvous, identity.SessionOf(key.ID())); err != nil {
		return nil, err
	}
	if founding.Range4, err = cfg.chooseRange(opts.Range); err != nil {
		return nil, err
	}
	if err := n.listenAsHost(opts); err != nil {
		return nil, err
	}
	err = n.Roster.Change(func(*roster.Roster) (*roster.Roster, error) { return n.site.Found(founding, n.Transport.Socket.Port()) })
	if err != nil {
		return nil, err
	}
	n.Transport.Servers.Use(n.Roster.Current().Servers())
	ctx, cancel := context.WithTimeout(ctx, servers.ReachTimeout)
	defer cancel()
	if err := n.Transport.Servers.Ready(ctx); err != nil {
		return nil, err
	}
	if err := n.assemble(); err != nil {
		return nil, err
	}
	if err := n.commitHosting(); err != nil {
		return nil, err
	}
	return n, nil
}

func (c Config) chooseRange(given netip.Prefix) (netip.Prefix, error) {
	local, err := c.localNetworks()
	if err != nil {
		return given, err
	}
	if !given.IsValid() {
		return roster.DrawRange(local)
	}
	return given, roster.CheckRange(given, local)
}

// commitHosting stores the options first, since they mean nothing without a
// membership.
func (n *Node) commitHosting() error {
	before, err := n.cfg.Store.Prefs()
	if err != nil {
		return err
	}
	prefs := before
	prefs.Host = &n.hosting
	if err := n.cfg.Store.SetPrefs(prefs); err != nil {
		return err
	}
	if err := n.Roster.Commit(n.cfg.Store); err != nil {
		return errors.Join(err, n.cfg.Store.SetPrefs(before))
	}
	return nil
}

// Join has an admin of the invite's session admit this machine, and returns once the interface
// works. After an error the store holds no membership, and the same invite may
// be tried again even if the host had admitted the machine.
func Join(ctx context.Context, cfg Config, inv invite.Invite, name string) (*Node, error) {
	return JoinWith(ctx, cfg, inv, name, join.Credentials{})
}

// JoinWith is Join for an invite that may not be enough. While a sign-in is not
// finished, the error is a *[join.Prompt].
func JoinWith(ctx context.Context, cfg Config, inv invite.Invite, name string, shown join.Credentials) (_ *Node, err error) {
	local, err := cfg.localNetworks()
	if err != nil {
		return nil, err
	}
	key, err := cfg.Store.JoinKey(inv.Session())
	if err != nil {
		return nil, err
	}
	n := newNode(cfg, key, ledger.New(key, inv.Host, cfg.Log))
	defer n.closeIf(&err)
	if err := n.listen(inv.Pass(key.ID())); err != nil {
		return nil, err
	}
	admin, err := join.Joiner{
		Roster: n.Roster, Transport: n.Transport, Invite: inv, Credentials: shown, Name: name, Software: n.cfg.Software, Local: local,
	}.Join(ctx)
	if err != nil {
		return nil, err
	}
	if err := n.assemble(); err != nil {
		return nil, err
	}
	if err := n.Roster.Commit(cfg.Store); err != nil {
		return nil, err
	}
	n.Transport.Book.Note(admin)
	return n, nil
}

// Resume brings the stored membership up. It does not wait for the network.
func Resume(cfg Config) (_ *Node, err error) {
	key, r, ok, err := cfg.Store.Membership()
	switch {
	case err != nil:
		return nil, err
	case !ok:
		return nil, errors.New("this machine is in no session; host one with `tunneld up --host`, or join one with `tunneld up INVITE`")
	case !r.Has(key.ID()):
		return nil, rendezvous.ErrRemoved
	}
	n := newNode(cfg, key, ledger.Resume(cfg.Store, key, r, cfg.Log))
	defer n.closeIf(&err)
	if ledger.Hosting(n.Roster) {
		err = n.resumeHosting()
	} else {
		err = n.listen(nil)
	}
	if err != nil {
		return nil, err
	}
	if err := n.assemble(); err != nil {
		return nil, err
	}
	n.Transport.Book.Resume()
	return n, nil
}

func (n *Node) resumeHosting() error {
	prefs, err := n.cfg.Store.Prefs()
	if err != nil {
		return err
	}
	if prefs.Host == nil {
		return errors.New("the stored state lacks the options that this session was hosted with; restore the state directory from a backup")
	}
	return n.listenAsHost(*prefs.Host)
}

// listenAsHost is listen, with the embedded rendezvous if opts ask for one.
func (n *Node) listenAsHost(opts store.Hosting) error {
	site, err := authority.OpenSite(authority.SiteConfig{
		Key: n.key, Options: opts, Roster: n.Roster.Current(), Network: n.cfg.Network, ServerPort: n.cfg.ServerPort,
		Counters: &n.cfg.Meter.Counters, Log: n.cfg.Log,
	})
	if err != nil {
		return err
	}
	n.hosting, n.site = opts, add(n, site)
	return n.listen(nil)
}

// listen starts what works without a roster. A joiner gives its pass.
func (n *Node) listen(pass []byte) error {
	t, err := transport.Open(transport.Config{
		Key: n.key, Roster: n.Roster, Store: n.cfg.Store, Network: n.cfg.Network, Proxy: n.cfg.Proxy, Port: n.cfg.Port,
		NoSpray: !n.enabled(settings.Spray), Pass: pass, Embedded: n.site.Loopback(),
		Counters: &n.cfg.Meter.Counters, Tasks: n.tasks, Log: n.cfg.Log,
	})
	if err == nil {
		n.Transport = add(n, t)
	}
	return err
}
