package node

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

func (m *machine) softwareOf(id identity.ID) roster.Software {
	member, _ := m.Roster.Current().Member(id)
	return member.Software
}

func (m *machine) upgradeTo(version string) {
	m.down()
	m.cfg.Software.Version = version
	m.resume()
}

func TestAnUpgradeIsRecorded(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		host.upgradeTo("v2")
		assert.Equal(w, "v2", host.softwareOf(host.id()).Version)
		a.upgradeTo("v3")
		w.within(2*time.Second, "the report", func() bool { return b.softwareOf(a.id()).Version == "v3" })

		time.Sleep(10 * time.Minute)
		before := host.Roster.Current()
		assert.Empty(w, a.Transport.Mux.Linked())
		a.upgradeTo("v3")
		host.upgradeTo("v2")
		time.Sleep(time.Minute)
		assert.True(w, before.Head().Equal(host.Roster.Current().Head()), "nothing is signed while the roster is right")
	})
}

// forget makes the roster say of a member what it says of one of the first release.
func (m *machine) forget(id identity.ID) {
	require.NoError(m.w, m.Authority.Change("test", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSoftware(key, id, roster.Software{}, time.Now())
	}))
}

func TestAnAdminThatStartsHearsOfUpgradesAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		host, a, _ := w.twoHomes(store.Hosting{Rendezvous: []string{locator}})
		id := a.id()
		a.down()
		host.forget(id)
		time.Sleep(time.Second)
		host.down()
		a.resume()
		time.Sleep(20 * time.Minute)
		host.resume()
		w.within(2*time.Second, "the report", func() bool { return host.softwareOf(id).Level == roster.MaxLevel })
	})
}

func TestReportsOfVersionsArePaced(t *testing.T) {
	simulate(t, func(w *world) {
		host, a := w.pair()
		before := host.Roster.Current().Head()
		for i := range 100 {
			software := roster.Software{Level: roster.MaxLevel, Version: fmt.Sprint(i)}
			require.NoError(w, a.Control.With(host.id()).Send(&pb.Control{Body: &pb.Control_Software{Software: software.Encode()}}))
		}
		time.Sleep(10 * time.Second)
		entries := 0
		for range host.Roster.Current().History(before) {
			entries++
		}
		assert.Equal(w, 4, entries)
		w.within(3*time.Minute, "the truth", func() bool { return host.softwareOf(a.id()).System != "" })
	})
}
