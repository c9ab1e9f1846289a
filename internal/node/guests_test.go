package node

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/guest"
	"tunneld/internal/pb"
	"tunneld/internal/simnet"
	"tunneld/internal/store"
)

func (m *machine) tryGuest(req api.GuestRequest) (api.Guest, error) {
	key := guest.NewKey().Public()
	req.PublicKey = key[:]
	return m.AddGuest(m.w.Context(), req)
}

func (m *machine) mustGuest(req api.GuestRequest) api.Guest {
	added, err := m.tryGuest(req)
	require.NoError(m.w, err)
	return added
}

func TestRefusedGuestsLeaveTheRosterAlone(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		rootless := w.machine("rootless", simnet.Public)
		rootless.cfg.DialLocal = func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, net.ErrClosed }
		rootless.mustJoin(host.invite(1, time.Hour))
		host.mustGuest(api.GuestRequest{Name: "phone"})
		b.down()
		before := host.ledger.current()
		for want, req := range map[string]api.GuestRequest{
			`named "?a`:                    {Name: "a"},
			"tag":                          {Name: "g", Tags: []string{"not a tag"}},
			"--via: no member":             {Name: "g", Via: "nobody"},
			"a member that runs tunneld":   {Name: "g", Via: "phone"},
			"a is behind a NAT.*port 6110": {Name: "g", Via: "a"},
			"b is offline":                 {Name: "g", Via: "b"},
			"rootless.*userspace mode":     {Name: "g", Via: "rootless"},
			"inside the session":           {Name: "g", Endpoint: host.addr().String()},
			"neither a host name":          {Name: "g", Endpoint: "x\nPostUp = true"},
		} {
			_, err := host.tryGuest(req)
			assert.Regexp(w, want, err)
		}
		_, err := host.AddGuest(w.Context(), api.GuestRequest{Name: "g"})
		assert.Equal(w, api.CodeInvalid, api.CodeOf(err))
		assert.Same(w, before, host.ledger.current())

		_, err = a.tryGuest(api.GuestRequest{Name: "g"})
		assert.ErrorContains(w, err, "only the session's host")
		_, err = a.queryGateway(w.Context(), host.self, &pb.GatewayQuery{First: true})
		assert.ErrorContains(w, err, "only the session's host")
	})
}

func TestAGatewayCannotWriteIntoAGuestsFile(t *testing.T) {
	_, _, err := guestEndpoint("a", endpoint{}, &pb.GatewayTerms{Port: 1, Host: "x\nPostUp = true"})
	assert.ErrorContains(t, err, "no address")
}

func TestAGatewayKeepsItsKeyAndPortWhileItHasGuests(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		host, a, _ := w.twoHomes(opts)
		first := host.mustGuest(api.GuestRequest{Name: "one", Via: "a", Endpoint: "home.example:5000"})
		require.Len(w, first.Notices, 1)
		a.down()
		squatter, err := a.site.Listen(5000)
		require.NoError(w, err)
		a.resume()
		cutOff := func() bool { return strings.Contains(fmt.Sprint(a.Status(w.Context()).Notices), "port 5000") }
		w.within(time.Second, "a notice", cutOff)
		require.NoError(w, squatter.Close())
		w.within(2*gatewayRetry, "the port", func() bool { return !cutOff() })

		second := host.mustGuest(api.GuestRequest{Name: "two", Via: "a", Endpoint: "home.example:6000"})
		assert.Equal(w, first.GatewayKey, second.GatewayKey)
		assert.Equal(w, "home.example:6000", second.Endpoint)
		assert.Contains(w, second.Notices[0], "to UDP port 5000 of a")

		host.remove("one")
		host.remove("two")
		w.within(5*time.Second, "a free port", func() bool { return a.gateway.canListen(5000) })
	})
}

func TestARestoredHostServesItsGuestsOnTheSamePort(t *testing.T) {
	simulate(t, func(w *world) {
		old := w.machine("host", simnet.Public).mustHost(api.HostOptions{})
		first := old.mustGuest(api.GuestRequest{Name: "one", Endpoint: "vpn.example:5000"})
		backup, err := old.cfg.Store.Backup()
		require.NoError(w, err)
		file, err := backup.Encode()
		require.NoError(w, err)
		backup, err = store.ParseBackup(file)
		require.NoError(w, err)
		old.down()

		host := w.machine("moved", simnet.Public)
		require.NoError(w, host.cfg.Store.Restore(backup, time.Now()))
		host.resume()
		second := host.mustGuest(api.GuestRequest{Name: "two", Endpoint: "vpn.example"})
		assert.Equal(w, first.Endpoint, second.Endpoint)
		assert.Equal(w, first.GatewayKey, second.GatewayKey)
	})
}

func TestAGatewaysGuestsAreBounded(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		for i := range maxGuests {
			host.mustGuest(api.GuestRequest{Name: fmt.Sprint("guest", i)})
		}
		_, err := host.tryGuest(api.GuestRequest{Name: "more"})
		assert.ErrorContains(w, err, "which is the limit")
	})
}
