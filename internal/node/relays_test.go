package node

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

func (m *machine) admits(name string, kind simnet.Kind) *machine {
	return m.w.machine(name, kind).mustJoin(m.invite(1, time.Hour))
}

// hardPair returns a session whose members a and b can have no direct path.
func (w *world) hardPair(opts store.Hosting) (host, a, b *machine) {
	host = w.machine("host", simnet.Public).mustHost(opts)
	return host, host.admits("a", simnet.Random), host.admits("b", simnet.Random)
}

func (m *machine) addsRelay(name string) (notices []string) {
	m.w.Helper()
	notices, err := m.Relays.Add(m.w.Context(), m.Authority, name)
	require.NoError(m.w, err)
	return notices
}

// goesVia requires that traffic comes to take a relay, or a server for "".
func (m *machine) goesVia(relay string, to *machine, limit time.Duration) {
	m.w.Helper()
	m.w.within(limit, m.name+" goes via "+relay, func() bool {
		return m.delivers(to, 500*time.Millisecond) && m.sees(to).Path == api.PathRelay && m.sees(to).Via == relay
	})
}

func (m *machine) relayFindings() []doctor.Finding {
	return slices.DeleteFunc(m.Examine(m.w.Context()), func(f doctor.Finding) bool { return f.Topic != doctor.TopicRelays })
}

func TestTheNearestRelayIsUsedAndADeadOneLeft(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.hardPair(store.Hosting{})
		near, far := host.admits("near", simnet.Public), host.admits("far", simnet.Public)
		far.site.SetLatency(20 * time.Millisecond)
		host.site.SetLatency(60 * time.Millisecond)
		assert.Empty(w, host.addsRelay("far"))
		assert.Empty(w, host.addsRelay("near"))
		a.goesVia("near", b, 5*time.Second)
		assert.NotZero(w, near.Status(w.Context()).Relaying.Bytes)
		assert.Nil(w, a.Status(w.Context()).Relaying)

		near.crash()
		w.within(time.Second, "a moves on", func() bool { return a.delivers(b, 200*time.Millisecond) })
		a.goesVia("far", b, 20*time.Second)
		_, err := host.Relays.Remove(w.Context(), host.Authority, "far")
		require.NoError(w, err)
		assert.Nil(w, far.Status(w.Context()).Relaying)
		a.goesVia("", b, 2*time.Second)
	})
}

func TestMembersThatRestartFindARelayWithTheServerDead(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.hardPair(store.Hosting{})
		host.admits("hub", simnet.Public)
		host.addsRelay("hub")
		time.Sleep(time.Second)
		host.crash()
		for _, m := range []*machine{a, b} {
			m.down()
			m.resume()
		}
		a.goesVia("hub", b, 15*time.Second)
		time.Sleep(servers.StartGrace)
		assert.Contains(w, a.notices(), "tried through the relays")
	})
}

func TestADeadRelayIsBlamedInASessionWithNoServer(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.hardPair(store.Hosting{Direct: true})
		hub := host.admits("hub", simnet.Public)
		host.addsRelay("hub")
		a.goesVia("hub", b, 5*time.Second)
		hub.crash()
		require.False(w, a.delivers(b, 3*time.Second))
		assert.Contains(w, a.sees(b).Reason, "no relay answers")
	})
}

func TestRelaysOfASessionWithNoServer(t *testing.T) {
	for _, relay := range []string{"host", "hub"} {
		simulate(t, func(w *world) {
			host, a, b := w.hardPair(store.Hosting{Direct: true})
			host.admits("hub", simnet.Public)
			require.False(w, a.delivers(b, 3*time.Second))
			assert.Contains(w, a.relayFindings()[0].Fix, "tunneld relays add host")
			assert.Empty(w, host.addsRelay(relay))
			a.goesVia(relay, b, 5*time.Second)

			notices, err := host.Relays.Remove(w.Context(), host.Authority, relay)
			require.NoError(w, err)
			assert.Contains(w, notices[0], "cut off")
		})
	}
}

func TestTheHostIntroducesARelay(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.hardPair(store.Hosting{Direct: true})
		hub := host.admits("hub", simnet.Public)
		host.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.SetRelay(key, hub.id(), new(roster.Relay), time.Now())
		})
		a.goesVia("hub", b, 5*time.Second)
	})
}

func TestARelayThatCannotBeMetIsSoughtSlowly(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, _ := w.hardPair(store.Hosting{Direct: true})
		var sightings atomic.Int32
		a.Control.Handle(func(*control.Conversation) func(*pb.Control) {
			return func(m *pb.Control) {
				if m.GetSighting() != nil {
					sightings.Add(1)
				}
			}
		})
		a.Transport.Mux.Drop(host.id()) // the topic starts with the next conversation
		host.addsRelay("b")
		time.Sleep(time.Minute)
		assert.NotZero(w, sightings.Load())
		assert.LessOrEqual(w, int(sightings.Load()), 3+4)
	})
}

func TestARelayIsReachedButNotOpenedUnderIsolation(t *testing.T) {
	for _, opts := range []store.Hosting{{}, {Direct: true}} {
		simulate(t, func(w *world) {
			host, a, b := w.hardPair(opts)
			hub, c := host.admits("hub", simnet.Public), host.admits("c", simnet.Random)
			host.site.SetLatency(40 * time.Millisecond)
			host.setsPolicy(isolating + ruleFor("a", "b"))
			host.addsRelay("hub")
			a.goesVia("hub", b, 5*time.Second)
			assert.False(w, a.delivers(hub, time.Second))
			assert.False(w, c.delivers(b, time.Second))
			_, err := a.Control.Connect(w.Context(), hub.id())
			assert.Error(w, err)
		})
	}
}

func TestAnAdminFollowsARelayThatMoves(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{})
		hub := host.admits("hub", simnet.Home)
		assert.Contains(w, host.addsRelay("hub")[0], "no public address")
		assert.Contains(w, hub.relayFindings()[0].Text, "behind a NAT")
		before := host.Roster.Current()
		time.Sleep(11 * time.Minute)
		require.Same(w, before, host.Roster.Current())

		hub.site.Move(w.net.Router("other", simnet.Home))
		time.Sleep(6 * time.Minute)
		assert.Equal(w, host.Transport.Servers.Locate(w.Context(), hub.id())[0], host.Roster.Current().Relay(hub.id()).Addrs[0])
	})
}

func TestWhoCannotRelayIsRefused(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.levelled(store.Hosting{})
		host.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			r, _, err := r.AddGuest(key, "phone", roster.Guest{Key: [32]byte{9}, Gateway: a.id()}, time.Now())
			require.NoError(w, err)
			return r.SetStanding(key, b.id(), roster.Standing{Pending: true}, time.Now())
		})
		for name, want := range map[string]string{"phone": "is a guest", "b": "members approve b", "nobody": "no member has"} {
			_, err := host.Relays.Add(w.Context(), host.Authority, name)
			assert.ErrorContains(w, err, want)
		}
		_, err := a.Relays.Add(w.Context(), a.Authority, "a")
		assert.ErrorContains(w, err, "`tunneld relays add` on host")

		a.down()
		assert.Contains(w, host.addsRelay("a")[0], "does not answer")
		assert.Contains(w, host.relayFindings()[0].Text, "cannot be reached directly")
	})
}

func TestDoctorSuggestsARelayOnlyWhereOneWouldHelp(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.hardPair(store.Hosting{})
		a.reaches(b, 2*time.Second)
		assert.Empty(w, a.relayFindings(), "the host relays already")

		far, near := host.admits("far", simnet.Public), host.admits("near", simnet.Public)
		far.site.SetLatency(10 * time.Millisecond)
		for _, to := range []*machine{far, near} {
			a.reaches(to, 2*time.Second)
			near.reaches(host, 2*time.Second)
		}
		time.Sleep(3 * time.Second)
		assert.Empty(w, near.relayFindings(), "all its paths are direct")
		assert.Equal(w, "Run `sudo tunneld relays add near` on host.", a.relayFindings()[0].Fix)

		host.addsRelay("near")
		time.Sleep(time.Second)
		require.Len(w, a.relayFindings(), 1)
		assert.Equal(w, doctor.VerdictOK, a.relayFindings()[0].Verdict)
	})
}
