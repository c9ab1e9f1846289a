package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/endpoint"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

// serverPoll is how often a command looks whether its change has taken hold.
const serverPoll = 50 * time.Millisecond

// AddServer adds a rendezvous once it has accepted the session, or gives one
// that is listed its new addresses. On another member, it fetches the roster from
// a server that the host has added.
func (a *Authority) AddServer(ctx context.Context, locator string) error {
	notHost := MustBeFullAdmin(a.Roster.Current(), a.Roster.Self(), "servers add")
	parsed, err := rendezvous.ParseLocator(locator)
	switch {
	case err != nil:
		return errors.Join(notHost, err)
	case notHost == nil:
		if err := a.AddServers(ctx, []string{locator}); err != nil {
			return err
		}
		a.callMembers() // it may be all that they have
	case roster.IndexOfServer(a.Roster.Current().Servers(), parsed.Server.ID) < 0:
		err := a.Transport.Servers.Try(ctx, parsed.Server) // with no grant, which could open the session there
		if _, refused := errors.AsType[rendezvous.Refusal](err); err != nil && !refused {
			return err
		}
		if roster.IndexOfServer(a.Roster.Current().Servers(), parsed.Server.ID) < 0 {
			return notHost
		}
	}
	ctx, cancel := context.WithTimeout(ctx, servers.ReachTimeout)
	defer cancel()
	homes := servers.Homes(a.Roster.Current(), a.Roster.Self())
	for roster.IndexOfServer(homes, parsed.Server.ID) >= 0 && !a.Transport.Servers.Connected(parsed.Server.ID) {
		if !task.Sleep(ctx, serverPoll) {
			break // the list shows it as not connected
		}
	}
	return nil
}

// replaces reports whether a server has taken the address of another. One private
// address among others says nothing, since every LAN has the same.
func replaces(server, old roster.Server) bool {
	return server.ID != old.ID && slices.ContainsFunc(server.Addrs, func(addr string) bool {
		return slices.Contains(old.Addrs, addr) && (!endpoint.IsLocal(addr) || slices.Equal(server.Addrs, old.Addrs))
	})
}

// RemoveServer drops a rendezvous, and returns once the host has left it.
func (a *Authority) RemoveServer(ctx context.Context, which string) error {
	var dropped identity.ID
	err := a.Change("servers remove", func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		if dropped, err = a.findServer(r, which); err != nil {
			return nil, err
		}
		servers := slices.DeleteFunc(slices.Clone(r.Servers()), func(s roster.Server) bool { return s.ID == dropped })
		if a.Site == nil && len(servers) == 0 {
			return nil, fmt.Errorf("without a server, members meet through %s, so remove the last one there; or add another first", cmp.Or(r.Host().Name, "the host"))
		} else if a.Site == nil {
			return r.SetServers(key, servers, time.Now())
		}
		// With no server left, the same update must say where the host is.
		servers, hostAddrs, err := a.Site.addresses(servers, a.Transport.Socket.Port())
		if err != nil {
			return nil, err
		}
		if r, err = r.SetHostAddrs(key, hostAddrs, time.Now()); err != nil {
			return nil, err
		}
		return r.SetServers(key, servers, time.Now())
	})
	if err != nil {
		return err
	}
	task.Sleep(ctx, servers.HandoverTime+serverPoll)
	if dropped == a.Site.Loopback().ID {
		return a.Site.Close()
	}
	return nil
}

func (a *Authority) findServer(r *roster.Roster, text string) (id identity.ID, _ error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if locator, err := rendezvous.ParseLocator(text); err == nil {
		id = locator.Server.ID
	} else if text == "embedded" {
		id = EmbeddedID(a.Key)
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
		if text == "embedded" && a.Site == nil {
			return id, errors.New("only the host knows which server is its own; name it by its ID or address, from `tunneld servers`")
		}
		return id, errors.New("the session has no such server; `tunneld servers` lists them")
	case 1:
		return found[0].ID, nil
	}
	return id, fmt.Errorf("%d servers are at %s; name one by its ID, from `tunneld servers`", len(found), text)
}

// ParseLocators returns the servers that the texts name, for a session.
func ParseLocators(texts []string, session identity.Session) (servers []roster.Server, err error) {
	for _, text := range texts {
		locator, err := rendezvous.ParseLocator(text)
		if err != nil {
			return nil, err
		}
		if roster.IndexOfServer(servers, locator.Server.ID) < 0 {
			servers = append(servers, locator.For(session))
		}
	}
	return servers, nil
}

// AddServers makes the host's session use outside servers beside those that it
// has. A server that it knows already gets its new addresses, and one with a new
// key replaces its former self. On an error nothing has changed.
func (a *Authority) AddServers(ctx context.Context, locators []string) error {
	added, err := ParseLocators(locators, a.Roster.Current().Session())
	if err != nil {
		return err
	}
	for _, server := range added {
		if roster.IndexOfServer(a.Roster.Current().Servers(), server.ID) < 0 {
			if err := a.Transport.Servers.Try(ctx, server); err != nil {
				return err
			}
		}
	}
	return a.Change("servers add", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		servers := slices.Clone(r.Servers())
		for _, server := range added {
			servers = slices.DeleteFunc(servers, func(old roster.Server) bool { return replaces(server, old) })
			if i := roster.IndexOfServer(servers, server.ID); i >= 0 {
				servers[i] = server
			} else {
				servers = append(servers, server)
			}
		}
		return r.SetServers(key, servers, time.Now())
	})
}

// settleTime lets a burst of network changes become one entry of the roster.
const settleTime = time.Second

func (a *Authority) advertise() error {
	return a.Change("up", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return a.Site.advertise(r, key, a.Transport.Socket.Port())
	})
}

func (a *Authority) keepAdvertising(ctx context.Context) {
	changes := a.Network.Changes(ctx)
	for ok := true; ok; ok = task.Wait(ctx, changes) && task.Sleep(ctx, settleTime) {
		if err := a.advertise(); err != nil && ledger.Role(a.Roster) == roster.RoleFull {
			a.Log.Warn("the roster names old addresses of this machine", "err", err)
		}
	}
}
