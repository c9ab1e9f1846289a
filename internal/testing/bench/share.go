//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/lab"
	"tunneld/punch"
	"tunneld/rendezvous"
)

const (
	shareServers = 8
	// shareGap keeps members that have one address within a server's limits on a source.
	shareGap = 10 * time.Millisecond
	// shareWatch is how long the servers are watched, so that a later rise would show.
	shareWatch = 10 * time.Second
)

// serverShares counts the members at each of eight servers. They choose with the daemon's own code.
func serverShares(t lab.T, set settings) {
	l, host, members := lab.New(t, lab.Options{}), identity.NewKey(), set.members/5
	var (
		running []*bigSession // each for its server alone
		listed  []roster.Server
	)
	for i := range shareServers {
		s := &bigSession{t: t, machine: l.Host(fmt.Sprint("server", i), lab.Public)}
		locator, err := rendezvous.ParseLocator(s.startServer())
		must(t, err)
		running, listed = append(running, s), append(listed, locator.For(identity.SessionOf(host.ID())))
	}
	r, keys := rosterOf(t, host, listed, members)
	machine := l.Host("crowd", lab.Public)
	for _, key := range keys {
		time.Sleep(shareGap)
		startChooser(t, machine, key, r)
	}
	fmt.Printf("%d members online\n", members)
	watchShares(t, "all up", running, members)

	busiest := slices.Index(loads(running), slices.Max(loads(running)))
	running[busiest].server.Kill()
	watchShares(t, "one down", slices.Delete(running, busiest, busiest+1), members)
}

func rosterOf(t lab.T, host identity.Key, listed []roster.Server, members int) (*roster.Roster, []identity.Key) {
	r, err := roster.Create(host, roster.Founding{Name: "host", Range4: netip.MustParsePrefix("10.200.0.0/16"), Servers: listed})
	must(t, err)
	invite, keys := identity.NewKey().ID(), make([]identity.Key, members)
	r, err = r.AddInvite(host, roster.Invite{Key: invite, Uses: members}, time.Now())
	must(t, err)
	for i := range keys {
		keys[i] = identity.NewKey()
		r, _, err = r.Admit(host, keys[i].ID(), fmt.Sprint("member-", i), invite, time.Now())
		must(t, err)
	}
	return r, keys
}

// startChooser starts a member that has a socket and a set of servers, and no more.
func startChooser(t lab.T, machine *lab.Host, key identity.Key, r *roster.Roster) {
	network := hostNetwork{host: machine, addr: machine.Addr, traffic: new(traffic)}
	socket, err := punch.Listen(punch.Config{
		Key: key, Session: r.Session(), Network: network,
		Admit:   func(identity.ID, []byte) bool { return false },
		Deliver: func(identity.ID, [][]byte) {},
	})
	must(t, err)
	log, tasks := slog.New(slog.DiscardHandler), task.NewGroup(context.Background())
	view := ledger.Resume(nil, key, r, log)
	chosen := servers.New(servers.Config{
		Key: key, Roster: view, Apply: view.Apply, Socket: socket, Linked: func() []identity.ID { return nil },
		Network: network, Tasks: tasks, Log: log,
	})
	chosen.Start()
	t.Cleanup(func() {
		tasks.Stop()
		must(t, errors.Join(chosen.Close(), socket.Close()))
	})
}

func loads(running []*bigSession) (registered []int) {
	for _, s := range running {
		registered = append(registered, s.registered())
	}
	return registered
}

// watchShares waits for two registrations a member, and prints the most that a server has had.
func watchShares(t lab.T, state string, running []*bigSession, members int) {
	began, most, all := time.Now(), 0, 0
	look := func() {
		time.Sleep(time.Second)
		all = 0
		for _, load := range loads(running) {
			most, all = max(most, load), all+load
		}
	}
	for ; all < 2*members; look() {
		if time.Since(began) > crowdPatience {
			t.Fatalf("%d members have %d registrations after %v", members, all, crowdPatience)
		}
	}
	figure(state+": until each member has two servers", time.Since(began).Seconds(), "s")
	for settled := time.Now(); time.Since(settled) < shareWatch; {
		look()
	}
	figure(state+": the largest share of one server", 100*float64(most)/float64(members), "%")
	figure(state+": servers for each member", float64(all)/float64(members), "")
}
