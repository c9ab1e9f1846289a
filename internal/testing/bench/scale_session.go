//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/lab"
	"tunneld/rendezvous"
)

// crowdPatience bounds the wait for a whole crowd to register.
const crowdPatience = 3 * time.Minute

var metricsAddr = netip.MustParseAddrPort("127.0.0.1:9107")

// A bigSession is a real server and real admins, whose roster was signed
// beforehand, entry by entry. With one admin it is at level 1.
type bigSession struct {
	t       lab.T
	lab     *lab.Lab
	machine *lab.Host // the server's
	server  *lab.Process
	host    *lab.Node
	admins  []*lab.Node // the host first
	crowd   *crowd
	roster  *roster.Roster // as first signed
	keys    []identity.Key // of all members but the admins
}

func newBigSession(t lab.T, admins, members int) *bigSession {
	s := &bigSession{t: t, lab: lab.New(t, lab.Options{})}
	s.machine = s.lab.Host("server", lab.Public)
	s.crowd = newCrowd(t, s.machine)
	locator, keys := s.startServer(), make([]identity.Key, admins)
	for i := range keys {
		keys[i] = identity.NewKey()
	}
	s.sign(keys, locator, members)

	s.host = s.boot(keys[0], store.Prefs{Host: &store.Hosting{Rendezvous: []string{locator}}})
	for _, key := range keys[1:] {
		s.boot(key, store.Prefs{})
	}
	return s
}

func (s *bigSession) boot(admin identity.Key, prefs store.Prefs) *lab.Node {
	m, _ := s.roster.Member(admin.ID())
	machine := s.lab.Host(m.Name, lab.Public)
	state, err := store.Open(machine.StateDir())
	must(s.t, err)
	must(s.t, state.SaveMembership(admin, s.roster))
	must(s.t, state.SetPrefs(prefs))
	must(s.t, state.Close())
	n := machine.Boot()
	n.Up()
	s.admins = append(s.admins, n)
	return n
}

func (s *bigSession) startServer() (locator string) {
	s.server, locator = s.machine.Rendezvous("--advertise", s.machine.Addr.String(), "--metrics", metricsAddr.String())
	return locator
}

// sign has the admins take turns to admit the members.
func (s *bigSession) sign(admins []identity.Key, locator string, members int) {
	host := admins[0]
	server, err := rendezvous.ParseLocator(locator)
	must(s.t, err)
	r, err := roster.Create(host, roster.Founding{
		Name: "host", Range4: netip.MustParsePrefix("10.200.0.0/16"),
		Servers: []roster.Server{server.For(identity.SessionOf(host.ID()))},
	})
	must(s.t, err)
	invite := identity.NewKey().ID()
	r, err = r.AddInvite(host, roster.Invite{Key: invite, Uses: len(admins) + members}, time.Now())
	must(s.t, err)
	for i, admin := range admins[1:] {
		r, err = r.Raise(host, time.Now())
		must(s.t, err)
		r, _, err = r.Admit(host, admin.ID(), fmt.Sprintf("admin-%d", i), invite, time.Now())
		must(s.t, err)
		r, err = r.AddAdmin(host, admin.ID(), roster.RoleFull, time.Now())
		must(s.t, err)
	}
	software := roster.Software{Level: roster.MaxLevel, System: runtime.GOOS + "/" + runtime.GOARCH} // or each would report it
	for i := range members {
		key := identity.NewKey()
		joiner := roster.Joiner{ID: key.ID(), Name: fmt.Sprintf("member-%d", i), Invite: invite, Software: software}
		r, _, err = r.AdmitJoiner(admins[i%len(admins)], joiner, time.Now())
		must(s.t, err)
		s.keys = append(s.keys, key)
	}
	s.roster = r
}

// registered asks the server how many members it has. One that is too busy to answer counts as empty.
func (s *bigSession) registered() (members int) {
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return s.machine.Dial(metricsAddr) },
	}}
	response, err := client.Get("http://" + metricsAddr.String() + "/metrics") //nolint:noctx // the client has a timeout
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(s.t, err)
	_, value, _ := strings.Cut(string(page), "\ntunneld_rendezvous_members ")
	_, err = fmt.Sscan(value, &members)
	must(s.t, err)
	return members
}

// awaitCrowd waits until the admins and the whole crowd are registered.
func (s *bigSession) awaitCrowd() {
	start, want := time.Now(), len(s.admins)+len(s.crowd.members)
	for got := s.registered(); got < want; got = s.registered() {
		if time.Since(start) > crowdPatience {
			s.t.Fatalf("%d of %d members are registered after %v", got, want, crowdPatience)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
