package sim

import (
	"slices"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/punch"
)

// settling outlasts the stay at a server that is no longer needed.
const settling = 50 * time.Second

// inLargeSession runs a test in a session of eight servers, a host, and members that are only keys.
func inLargeSession(t *testing.T, test func(*world)) {
	economize(t)
	cryptotest.SetGlobalRandom(t, *firstSeed)
	synctest.Test(t, func(t *testing.T) {
		w := emptyWorld(t, *firstSeed, tally{})
		w.mode = large
		w.net.SetLatency(20 * time.Millisecond)
		w.found()
		w.host.site.Move(w.net.Router("office", simnet.Home))
		w.pad(largeSession)
		test(w)
	})
}

// enrol starts a member that shares no home with the others given, at a site of its own.
func (w *world) enrol(kind simnet.Kind, apartFrom ...*machine) *machine {
	return w.enrolBy(w.invite.Key(), kind, apartFrom...)
}

func (w *world) enrolBy(invite identity.ID, kind simnet.Kind, apartFrom ...*machine) *machine {
	key := identity.NewKey()
	for slices.ContainsFunc(apartFrom, func(m *machine) bool {
		return slices.ContainsFunc(m.homes(), func(s *server) bool { return slices.Contains(w.ranking(key.ID())[:2], s) })
	}) {
		key = identity.NewKey()
	}
	m := w.loneMachine(kind)
	require.NoError(w, w.host.node.Authority.Change("enrol", func(r *roster.Roster, admin identity.Key) (_ *roster.Roster, err error) {
		r, _, err = r.Admit(admin, key.ID(), m.name, invite, time.Now())
		return r, err
	}))
	require.NoError(w, m.disk.SaveMembership(key, w.host.stored()))
	m.resume()
	time.Sleep(time.Second)
	return m
}

func (w *world) loneMachine(kind simnet.Kind) *machine {
	m := w.newMachine(kind)
	m.site, m.kind = w.net.Host(m.name+"-alone", kind), kind
	return m
}

func (w *world) ranking(id identity.ID) (ranking []*server) {
	for _, at := range servers.Rank(id, w.host.stored().Servers()) {
		ranking = append(ranking, w.serverOf(at.ID))
	}
	return ranking
}

func (w *world) serverOf(id identity.ID) *server {
	return w.servers[slices.IndexFunc(w.servers, func(s *server) bool { return s.key.ID() == id })]
}

func (s *server) crash() {
	s.w.note(s.site.String(), "crashes")
	halt(s.site, true, s.stop)
}

func (m *machine) homes() []*server { return m.w.ranking(m.id())[:2] }

// requireAt requires the machine to be registered with those servers alone.
func (m *machine) requireAt(want ...*server) {
	m.w.Helper()
	var wanted []string
	for _, s := range want {
		wanted = append(wanted, s.site.String())
	}
	require.ElementsMatch(m.w, wanted, m.registrations(), "the servers of %s", m.name)
}

func (m *machine) registrations() (names []string) {
	for _, s := range m.node.Transport.Servers.All() {
		if s.Err() == nil && s.Carrier.Status().Bound {
			names = append(names, m.w.serverOf(s.ID).site.String())
		}
	}
	return names
}

// reach requires a reply from a peer within a time.
func (m *machine) reach(peer *machine, within time.Duration) {
	m.w.Helper()
	f, began := flow{m, peer, ports[0]}, time.Now()
	for len(m.w.unanswered([]flow{f}, began)) > 0 {
		require.Less(m.w, time.Since(began), within, "no reply to %s", f)
		f.ask()
		time.Sleep(50 * time.Millisecond)
	}
	m.w.Logf("%s was answered within %v", f, time.Since(began))
}

// talk keeps a flow going, and requires that it never stalls.
func (m *machine) talk(peer *machine, span time.Duration) {
	m.w.Helper()
	for f, end := (flow{m, peer, ports[0]}), time.Now().Add(span); time.Now().Before(end); {
		asked := time.Now()
		f.ask()
		time.Sleep(time.Second)
		require.Empty(m.w, m.w.unanswered([]flow{f}, asked))
	}
}

func (m *machine) path(peer *machine) punch.PathKind { return m.node.Transport.Path(peer.id()).Kind }

func (m *machine) sees(peer *machine) api.Peer {
	seen, _ := status.PeerNamed(m.node.Status(m.w.Context()).Peers, peer.name)
	return seen
}

func TestMembersKeepToTheirHomesOnlyWhileTheSessionIsLarge(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Random)
		b := w.enrol(simnet.Random, a)
		a.requireAt(a.homes()...)
		w.host.requireAt(w.servers...)

		_, err := w.host.node.Authority.RemoveMembers([]string{"key1", "key2", "key3"})
		require.NoError(w, err)
		time.Sleep(2 * time.Second)
		a.requireAt(w.servers...)
		assert.False(w, a.node.Status(w.Context()).Servers[0].Home)

		a.reach(b, time.Second)
		joiner := w.loneMachine(simnet.Home)
		require.NoError(w, joiner.join())
		a.talk(b, 2*settling)
		joiner.requireAt(joiner.homes()...)
		assert.LessOrEqual(w, len(a.registrations()), 3, "its homes, and the relay in use")
	})
}

func TestStrangersMeetAtAVisitedServer(t *testing.T) {
	for _, kinds := range [][2]simnet.Kind{{simnet.Home, simnet.Random}, {simnet.Random, simnet.Home}} {
		inLargeSession(t, func(w *world) {
			a := w.enrol(kinds[0])
			b := w.enrol(kinds[1], a)
			a.reach(b, time.Second)
			a.talk(b, 2*settling)
			require.Equal(w, punch.Direct, a.path(b))
			a.requireAt(a.homes()...)
			b.requireAt(b.homes()...)
			assert.True(w, w.host.sees(a).Online)

			a.reach(b, time.Second)
			w.net.Cut(a.place(), b.place())
			a.reach(b, 700*time.Millisecond)
		})
	}
}

func TestARelayedPairKeepsItsServer(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Random)
		b := w.enrol(simnet.Web, a)
		time.Sleep(settling)
		a.reach(b, time.Second)
		a.talk(b, 3*settling)
		assert.Len(w, append(a.registrations(), b.registrations()...), 5)

		relay := a.node.Transport.Path(b.id()).Endpoint
		w.servers[slices.IndexFunc(w.servers, func(s *server) bool { return s.site.Addr().String()+":6108" == relay })].crash()
		a.reach(b, 3*time.Second)

		time.Sleep(10 * time.Minute)
		assert.Len(w, append(a.registrations(), b.registrations()...), 4, "once the link has ended")
	})
}

func TestAJoinALookupAndARemovalSurviveAServer(t *testing.T) {
	for down := range 2 {
		inLargeSession(t, func(w *world) {
			a := w.enrol(simnet.Random)
			b := w.enrol(simnet.Random, a)
			c := w.enrol(simnet.Home)
			b.homes()[down].crash()

			a.reach(b, 2*time.Second)
			joiner := w.loneMachine(simnet.Random)
			require.NoError(w, joiner.join())
			joiner.reach(b, 2*time.Second)
			assert.True(w, c.sees(b).Online)

			_, err := w.host.node.Authority.RemoveMember(c.name)
			require.NoError(w, err)
			c.removed = true
			time.Sleep(time.Second)
			assert.Empty(w, w.behind())
			assert.True(w, c.stored().Removed(c.id()))
		})
	}
}

func TestAStandInServesUntilTheHomeIsBack(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		ranking := w.ranking(a.id())
		w.host.stop()

		ranking[0].stop()
		time.Sleep(2 * time.Second)
		ranking[0].start()
		time.Sleep(20 * time.Second)
		a.requireAt(a.homes()...) // a restart moves nobody, and a member refills the server

		ranking[0].crash()
		time.Sleep(settling)
		a.requireAt(ranking[1:3]...)
		ranking[1].crash()
		ranking[3].crash()
		time.Sleep(settling)
		a.requireAt(ranking[2], ranking[4])

		ranking[0].start()
		ranking[1].start()
		time.Sleep(10 * time.Second)
		a.requireAt(ranking[0], ranking[1], ranking[2], ranking[4])
		time.Sleep(settling)
		a.requireAt(a.homes()...)
	})
}

func TestAPeerThatCannotReachItsHomesIsFound(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Random)
		b := w.enrol(simnet.Random, a)
		for _, s := range append(b.homes(), a.homes()...) {
			w.net.Cut(b.place(), s.site)
		}
		time.Sleep(settling)
		a.reach(b, 15*time.Second)
		a.talk(b, settling)
	})
}

func TestCallingAPeerThatIsOffTakesFewServers(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		b := w.enrol(simnet.Home, a)
		b.stop()
		for range 200 {
			flow{a, b, ports[0]}.ask()
			time.Sleep(time.Second)
			require.LessOrEqual(w, len(a.registrations()), 6)
		}
		b.resume()
		a.reach(b, 3*time.Second)
	})
}

func TestNewsReachesServersThatTheAdminCannot(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		bridge := w.enrol(simnet.Home)
		for slices.Contains(a.homes(), bridge.homes()[0]) == slices.Contains(a.homes(), bridge.homes()[1]) {
			bridge = w.enrol(simnet.Home)
		}
		for _, s := range a.homes() {
			w.net.Cut(w.host.place(), s.site)
		}
		_, err := w.host.node.Authority.RemoveMember("key1")
		require.NoError(w, err)
		time.Sleep(time.Second)
		assert.Empty(w, w.behind())
	})
}

func TestMembersFollowAChangeOfServers(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		for _, home := range a.homes() {
			require.NoError(w, w.host.node.Authority.RemoveServer(w.Context(), home.key.ID().String()))
		}
		a.requireAt(a.homes()...)
		for range 4 {
			locator := w.newServer().locator()
			require.NoError(w, w.host.node.Authority.AddServer(w.Context(), locator))
			time.Sleep(time.Second)
			began := time.Now()
			require.NoError(w, a.node.Authority.AddServer(w.Context(), locator))
			assert.Zero(w, time.Since(began), "it waits for no server that is not its home")
		}
		time.Sleep(settling)
		a.requireAt(a.homes()...)

		require.NoError(w, w.host.node.Authority.AddAdmin(w.Context(), a.name, roster.RoleAdmit, true))
		time.Sleep(2 * time.Second)
		a.requireAt(w.ranking(a.id())...)
	})
}

func TestStatusIsTrueHoweverOftenItIsAsked(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		on, off := w.enrol(simnet.Home, a), w.enrol(simnet.Home, a)
		off.stop()

		began := time.Now()
		report := a.node.Status(w.Context())
		w.Logf("the first status took %v", time.Since(began))
		assert.Less(w, time.Since(began), status.Timeout/2)
		assert.False(w, slices.ContainsFunc(report.Peers, func(p api.Peer) bool { return p.Unknown }))
		assert.Empty(w, report.Notices)
		states := make(map[[3]bool]int)
		for _, s := range status.ListServers(a.stored(), identity.ID{}, report.Servers).Servers {
			states[[3]bool{s.Connected, s.Home, s.Spare}]++
		}
		assert.Equal(w, map[[3]bool]int{{true, true, false}: 2, {false, false, true}: 6}, states)

		const polls = 300
		away := 0
		for i := range polls {
			require.True(w, a.sees(on).Online)
			if i >= polls/2 && len(a.registrations()) > 2 {
				away++
			}
			time.Sleep(time.Second)
		}
		assert.Less(w, away, polls/2/6)

		for len(a.registrations()) > 2 {
			time.Sleep(time.Second)
		}
		off.resume()
		time.Sleep(time.Second)
		seen := a.sees(off)
		assert.True(w, seen.Online || seen.Unknown)
		time.Sleep(time.Minute)
		assert.True(w, a.sees(off).Online)
	})
}

func TestAnEphemeralMemberIsSweptOnlyOnItsServersWord(t *testing.T) {
	inLargeSession(t, func(w *world) {
		issued, err := w.host.node.Authority.Invite(roster.Invite{Uses: 2, Ephemeral: true, Expires: time.Now().Add(time.Hour)})
		require.NoError(w, err)
		hidden := w.enrolBy(issued.Secret.Key(), simnet.Random)
		gone := w.enrolBy(issued.Secret.Key(), simnet.Random, hidden)
		gone.stop()
		w.net.Cut(w.host.place(), hidden.place())
		for _, s := range hidden.homes() {
			w.net.Cut(w.host.place(), s.site)
		}
		time.Sleep(authority.EphemeralLife + 3*time.Minute)
		assert.True(w, w.host.sees(hidden).Unknown)
		assert.True(w, w.host.stored().Has(hidden.id()))
		assert.False(w, w.host.stored().Has(gone.id()))
	})
}

func TestACopyOfAMemberGetsNoStandIn(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a, twin := w.enrol(simnet.Home), w.loneMachine(simnet.Home)
		copyMembership(w, a.disk, twin.disk)
		twin.resume()
		time.Sleep(2 * settling)
		a.requireAt(a.homes()...)
		twin.node.Status(w.Context())
		twin.requireAt()
		for m, wantLater := range map[*machine]bool{a: false, twin: true} {
			cloned, later := m.node.Transport.Servers.Cloned()
			assert.True(w, cloned)
			assert.Equal(w, wantLater, later)
		}
	})
}

func copyMembership(w *world, from, to *store.Store) {
	key, r, _, err := from.Membership()
	require.NoError(w, err)
	require.NoError(w, to.SaveMembership(key, r))
}

func TestAnIdleMemberTalksOnlyToItsHomes(t *testing.T) {
	inLargeSession(t, func(w *world) {
		a := w.enrol(simnet.Home)
		time.Sleep(5 * time.Minute)
		var sent atomic.Int64
		w.net.Tap(func(d simnet.Datagram) {
			if d.Sender == a.site {
				sent.Add(1)
			}
		})
		time.Sleep(time.Minute)
		assert.LessOrEqual(w, sent.Load(), int64(2*6), "a heartbeat to each")
	})
}
