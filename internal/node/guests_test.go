package node

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/guests"
	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func (m *machine) tryGuest(req api.GuestRequest) (api.Guest, error) {
	key := guest.NewKey().Public()
	req.PublicKey = key[:]
	return m.Guests.Add(m.w.Context(), req)
}

func (m *machine) mustGuest(req api.GuestRequest) api.Guest {
	added, err := m.tryGuest(req)
	require.NoError(m.w, err)
	return added
}

func TestRefusedGuestsLeaveTheRosterAlone(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		rootless := w.machine("rootless", simnet.Public)
		rootless.cfg.Userspace = true
		rootless.mustJoin(host.invite(1, time.Hour))
		host.mustGuest(api.GuestRequest{Name: "phone"})
		b.down()
		before := host.Roster.Current()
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
		_, err := host.Guests.Add(w.Context(), api.GuestRequest{Name: "g"})
		assert.Equal(w, api.CodeInvalid, api.CodeOf(err))
		assert.Same(w, before, host.Roster.Current())

		_, err = a.tryGuest(api.GuestRequest{Name: "g"})
		assert.ErrorContains(w, err, "only the session's host")
	})
}

func TestAGatewayKeepsItsKeyAndPortWhileItHasGuests(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, _ := w.twoHomes(opts)
		first := host.mustGuest(api.GuestRequest{Name: "one", Via: "a", Endpoint: "home.example:5000"})
		require.Len(w, first.Notices, 2)
		assert.Contains(w, first.Notices[0], "UDP port 5000 of a")
		assert.Contains(w, first.Notices[1], "names no DNS server", "a simulated node has no resolver")
		a.down()
		squatter, err := a.site.Listen(5000)
		require.NoError(w, err)
		a.resume()
		cutOff := func() bool { return strings.Contains(fmt.Sprint(a.Status(w.Context()).Notices), "port 5000") }
		w.within(time.Second, "a notice", cutOff)
		require.NoError(w, squatter.Close())
		w.within(10*time.Second, "the port", func() bool { return !cutOff() })

		second := host.mustGuest(api.GuestRequest{Name: "two", Via: "a", Endpoint: "home.example:6000"})
		assert.Equal(w, first.GatewayKey, second.GatewayKey)
		assert.Equal(w, "home.example:6000", second.Endpoint)
		assert.Contains(w, second.Notices[0], "to UDP port 5000 of a")

		host.remove("one")
		host.remove("two")
		w.within(5*time.Second, "a free port", func() bool {
			conn, err := a.site.Listen(5000)
			return err == nil && conn.Close() == nil
		})
	})
}

func TestARestoredHostServesItsGuestsOnTheSamePort(t *testing.T) {
	simulate(t, func(w *world) {
		old := w.machine("host", simnet.Public).mustHost(store.Hosting{})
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
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{Direct: true})
		for i := range guests.MaxGuests {
			host.mustGuest(api.GuestRequest{Name: fmt.Sprint("guest", i)})
		}
		_, err := host.tryGuest(api.GuestRequest{Name: "more"})
		assert.ErrorContains(w, err, "which is the limit")
	})
}
