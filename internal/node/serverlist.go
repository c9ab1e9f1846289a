package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/rendezvous"
)

// handoverTime is how long the host stays with a server that it has dropped, so
// that the members there hear of it.
const handoverTime = 2 * time.Second

// serverPoll is how often a command looks whether its change has taken hold.
const serverPoll = 50 * time.Millisecond

func embeddedKey(host identity.Key) identity.Key {
	return identity.KeyFromSeed(host.Derive(embeddedPurpose))
}

// ListServers describes the servers of r to the holder of key, whose status
// has the live ones.
func ListServers(r *roster.Roster, key identity.Key, live []api.Server) api.Servers {
	servers := []api.ListedServer{}
	for _, s := range r.Servers() {
		servers = append(servers, api.ListedServer{
			ID:        s.ID,
			Addresses: s.Addrs,
			Embedded:  s.ID == embeddedKey(key).ID(),
			Connected: slices.ContainsFunc(live, func(l api.Server) bool { return l.ID == s.ID && l.Connected }),
		})
	}
	return api.Servers{Servers: servers}
}

// AddServer adds a rendezvous once it has accepted the session, or gives one
// that is listed its new addresses.
func (n *Node) AddServer(ctx context.Context, locator string) error {
	if err := MustHost(n.ledger.current(), n.self, "servers add"); err != nil {
		return err
	}
	parsed, err := rendezvous.ParseLocator(locator)
	if err != nil {
		return err
	}
	if err := n.AddServers(ctx, []string{locator}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	for !n.servers.connected(parsed.Server.ID) {
		if !pause(ctx, serverPoll) {
			break // the list shows it as not connected
		}
	}
	return nil
}

func (s *servers) connected(id identity.ID) bool {
	return slices.ContainsFunc(s.all(), func(s *server) bool { return s.ID == id && s.Err() == nil })
}

// RemoveServer drops a rendezvous, and returns once the host has left it.
func (n *Node) RemoveServer(ctx context.Context, which string) error {
	var dropped identity.ID
	err := n.ledger.change(func(r *roster.Roster) (_ *roster.Roster, err error) {
		if err := MustHost(r, n.self, "servers remove"); err != nil {
			return nil, err
		}
		if dropped, err = n.findServer(r, which); err != nil {
			return nil, err
		}
		servers := slices.DeleteFunc(slices.Clone(r.Servers()), func(s roster.Server) bool { return s.ID == dropped })
		// With no server left, the same update must say where the host is.
		servers, hostAddrs, err := n.advertiser.addresses(servers)
		if err != nil {
			return nil, err
		}
		if r, err = r.SetHostAddrs(n.key, hostAddrs, time.Now()); err != nil {
			return nil, err
		}
		return r.SetServers(n.key, servers, time.Now())
	})
	if err != nil {
		return err
	}
	pause(ctx, handoverTime+serverPoll)
	if dropped == n.servers.embedded.ID {
		return n.advertiser.close()
	}
	return nil
}

func (c *core) findServer(r *roster.Roster, text string) (id identity.ID, _ error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if locator, err := rendezvous.ParseLocator(text); err == nil {
		id = locator.Server.ID
	} else if text == "embedded" {
		id = embeddedKey(c.key).ID()
	}
	isAt := func(addr string) bool {
		host, _, _ := net.SplitHostPort(addr)
		return text == addr || text == host
	}
	found := slices.DeleteFunc(slices.Clone(r.Servers()), func(s roster.Server) bool {
		return s.ID != id && text != s.ID.Short() && text != s.ID.String() && !slices.ContainsFunc(s.Addrs, isAt)
	})
	switch len(found) {
	case 0:
		return id, errors.New("the session has no such server; `tunneld servers` lists them")
	case 1:
		return found[0].ID, nil
	}
	return id, fmt.Errorf("%d servers are at %s; name one by its ID, from `tunneld servers`", len(found), text)
}

// handOver is use for a change of the roster. The host first tells the servers
// that it is about to drop.
func (s *servers) handOver(ctx context.Context, wanted []roster.Server) {
	both := slices.Clone(wanted)
	for _, old := range s.all() {
		if s.hosting() && indexOfServer(wanted, old.ID) < 0 {
			both = append(both, old.Server)
		}
	}
	if len(both) > len(wanted) {
		s.use(both)
		over := time.After(handoverTime)
		for waiting := true; waiting && ctx.Err() == nil; {
			_, changed := s.ledger.watch()
			for _, server := range s.all() {
				server.Publish()
			}
			select {
			case <-changed:
			case <-over:
				waiting = false
			case <-ctx.Done():
			}
		}
	}
	s.use(wanted)
}
