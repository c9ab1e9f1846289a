//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/lab"
	"tunneld/internal/roster"
	"tunneld/internal/store"
	"tunneld/rendezvous"
)

// crowdPatience bounds the wait for a whole crowd to register.
const crowdPatience = 3 * time.Minute

var metricsAddr = netip.MustParseAddrPort("127.0.0.1:9107")

// A bigSession is a real server and a real host, whose roster was signed
// beforehand, entry by entry.
type bigSession struct {
	t       lab.T
	lab     *lab.Lab
	machine *lab.Host // the server's
	server  *lab.Process
	host    *lab.Node
	crowd   *crowd
	roster  *roster.Roster // as first signed
	keys    []identity.Key // of all members but the host
}

func newBigSession(t lab.T, members int) *bigSession {
	s := &bigSession{t: t, lab: lab.New(t, lab.Options{})}
	s.machine = s.lab.Host("server", lab.Public)
	s.crowd = newCrowd(t, s.machine)
	locator, key := s.startServer(), identity.NewKey()
	s.sign(key, locator, members)

	host := s.lab.Host("host", lab.Public)
	state, err := store.Open(host.StateDir())
	must(t, err)
	must(t, state.SaveMembership(key, s.roster))
	must(t, state.SetPrefs(store.Prefs{Host: &api.HostOptions{Rendezvous: []string{locator}}}))
	must(t, state.Close())
	s.host = host.Boot()
	s.host.Up()
	return s
}

func (s *bigSession) startServer() (locator string) {
	s.server, locator = s.machine.Rendezvous("--advertise", s.machine.Addr.String(), "--metrics", metricsAddr.String())
	return locator
}

func (s *bigSession) sign(host identity.Key, locator string, members int) {
	server, err := rendezvous.ParseLocator(locator)
	must(s.t, err)
	r, err := roster.Create(host, roster.Founding{
		Name: "host", Range4: netip.MustParsePrefix("10.200.0.0/16"),
		Servers: []roster.Server{server.For(identity.SessionOf(host.ID()))},
	})
	must(s.t, err)
	invite := identity.NewKey().ID()
	r, err = r.AddInvite(host, roster.Invite{Key: invite, Uses: members}, time.Now())
	must(s.t, err)
	for i := range members {
		key := identity.NewKey()
		r, _, err = r.Admit(host, key.ID(), fmt.Sprintf("member-%d", i), invite, time.Now())
		must(s.t, err)
		s.keys = append(s.keys, key)
	}
	s.roster = r
}

// registered asks the server how many members it has.
func (s *bigSession) registered() (members int) {
	client := http.Client{Timeout: lab.Patience, Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return s.machine.Dial(metricsAddr) },
	}}
	response, err := client.Get("http://" + metricsAddr.String() + "/metrics") //nolint:noctx // the client has a timeout
	must(s.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(s.t, err)
	_, value, _ := strings.Cut(string(page), "\ntunneld_rendezvous_members ")
	_, err = fmt.Sscan(value, &members)
	must(s.t, err)
	return members
}

// awaitCrowd waits until the host and the whole crowd are registered. It returns
// the most handshakes that were begun in one second.
func (s *bigSession) awaitCrowd() (peak int64) {
	const perSecond = 4
	start, want := time.Now(), 1+len(s.crowd.members)
	tick := time.NewTicker(time.Second / perSecond)
	defer tick.Stop()
	begun := []int64{total(s.crowd.members).handshakes}
	for got := 0; got < want; got = s.registered() {
		if time.Since(start) > crowdPatience {
			s.t.Fatalf("%d of %d members are registered after %v", got, want, crowdPatience)
		}
		<-tick.C
		now := total(s.crowd.members).handshakes
		peak = max(peak, now-begun[max(0, len(begun)-perSecond)])
		begun = append(begun, now)
	}
	return peak
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
