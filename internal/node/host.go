package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/rendezvous"
)

// reachTimeout is how long hosting and joining wait for a first answer.
const reachTimeout = 8 * time.Second

// Host founds a session and comes up as its host. On an error nothing has
// changed.
func Host(ctx context.Context, cfg Config, name string, opts api.HostOptions) (_ *Node, err error) {
	key := identity.NewKey()
	n := newNode(cfg, key, key.ID())
	defer n.closeIf(&err)

	founding := roster.Founding{Name: name}
	if founding.Servers, err = parseLocators(opts.Rendezvous, n.session); err != nil {
		return nil, err
	}
	if founding.Range4, err = n.chooseRange(opts.Range); err != nil {
		return nil, err
	}
	if err := n.listenAsHost(opts); err != nil {
		return nil, err
	}
	if founding.Servers, founding.HostAddrs, err = n.advertiser.addresses(founding.Servers); err != nil {
		return nil, err
	}
	if err := n.ledger.change(func(*roster.Roster) (*roster.Roster, error) { return roster.Create(key, founding) }); err != nil {
		return nil, err
	}

	n.servers.use(founding.Servers)
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	if err := n.servers.ready(ctx); err != nil {
		return nil, err
	}
	if err := n.assemble(); err != nil {
		return nil, err
	}
	if err := n.commitHosting(opts); err != nil {
		return nil, err
	}
	return n, nil
}

func checkHostOptions(opts api.HostOptions) error {
	switch {
	case opts.Direct && len(opts.Rendezvous) > 0:
		return errors.New("--direct means no rendezvous, so it cannot go with --rendezvous; leave one of them out")
	case (opts.Direct || len(opts.Rendezvous) > 0) && (opts.ListenTCP != "" || opts.RelayLimit > 0):
		return errors.New("--listen-tcp and --relay-limit are for the built-in rendezvous, which a session with --direct or --rendezvous does not run; " +
			"leave them out, or give them to `tunneld rendezvous`")
	}
	return nil
}

func parseLocators(texts []string, session identity.Session) (servers []roster.Server, err error) {
	for _, text := range texts {
		locator, err := rendezvous.ParseLocator(text)
		if err != nil {
			return nil, err
		}
		if indexOfServer(servers, locator.Server.ID) < 0 {
			servers = append(servers, locator.For(session))
		}
	}
	return servers, nil
}

// AddServers makes the host's session use outside servers beside those that it
// has. A server that it knows already gets its new addresses. On an error
// nothing has changed.
func (n *Node) AddServers(ctx context.Context, locators []string) error {
	added, err := parseLocators(locators, n.session)
	if err != nil {
		return err
	}
	for _, server := range added {
		if indexOfServer(n.ledger.current().Servers(), server.ID) < 0 {
			if err := n.servers.try(ctx, server); err != nil {
				return err
			}
		}
	}
	return n.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		servers := slices.Clone(r.Servers())
		for _, server := range added {
			if i := indexOfServer(servers, server.ID); i >= 0 {
				servers[i] = server
			} else {
				servers = append(servers, server)
			}
		}
		return r.SetServers(n.key, servers, time.Now())
	})
}

func indexOfServer(servers []roster.Server, id identity.ID) int {
	return slices.IndexFunc(servers, func(s roster.Server) bool { return s.ID == id })
}

func (c *core) chooseRange(given netip.Prefix) (netip.Prefix, error) {
	local, err := c.localNetworks()
	if err != nil {
		return given, err
	}
	if !given.IsValid() {
		return roster.DrawRange(local)
	}
	return given, roster.CheckRange(given, local)
}

func (c *core) localNetworks() ([]netip.Prefix, error) {
	if c.LocalNetworks == nil {
		return nil, nil
	}
	local, err := c.LocalNetworks()
	if err != nil {
		return nil, fmt.Errorf("cannot list this machine's networks: %w", err)
	}
	return local, nil
}

// listenAsHost is listen, with the embedded rendezvous if opts ask for one.
func (n *Node) listenAsHost(opts api.HostOptions) (err error) {
	if err := checkHostOptions(opts); err != nil {
		return err
	}
	if n.advertiser, err = newAdvertiser(n.core, opts); err != nil {
		return err
	}
	n.onClose(n.advertiser.close)
	if err := n.listen(nil); err != nil {
		return err
	}
	n.advertiser.port = n.transport.socket.Port()
	n.servers.embedded = n.advertiser.embeddedAt("127.0.0.1")
	return nil
}

func (n *Node) resumeHosting() error {
	prefs, err := n.Store.Prefs()
	if err != nil {
		return err
	}
	if prefs.Host == nil {
		return errors.New("the stored state lacks the options that this session was hosted with; restore the state directory from a backup")
	}
	return n.listenAsHost(*prefs.Host)
}

// commitHosting stores the options first, since they mean nothing without a
// membership.
func (n *Node) commitHosting(opts api.HostOptions) error {
	before, err := n.Store.Prefs()
	if err != nil {
		return err
	}
	prefs := before
	prefs.Host = &opts
	if err := n.Store.SetPrefs(prefs); err != nil {
		return err
	}
	if err := n.ledger.commit(n.key); err != nil {
		return errors.Join(err, n.Store.SetPrefs(before))
	}
	return nil
}
