package rendezvous

import (
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func TestMembersFindEachOther(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		location, err := host.Locate(w.Context(), m.id)
		require.NoError(w, err)
		assert.Equal(w, Location{netip.AddrPortFrom(m.machine.PublicAddr(), 6107), []netip.AddrPort{lanAddr}}, location)
		assert.True(w, w.reaches(m, host))
		assert.True(w, w.presence(host)[m.id].Online)

		require.NoError(w, m.Client.Close())
		time.Sleep(time.Millisecond) // or the question arrives in the same instant
		assert.False(w, w.presence(host)[m.id].Online, "it said goodbye")
		_, err = host.Locate(w.Context(), m.id)
		assert.ErrorIs(w, err, errPeerOffline)
	})
}

func TestIdleMembersSendOnlyHellosAndSilentOnesExpire(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		time.Sleep(wire.HelloInterval + time.Second) // for the connection of the first upload to close
		m.machine.BlockUDP(true)
		host.Publish()
		var packets atomic.Int64
		w.net.Tap(func(d simnet.Datagram) {
			if isRequest(d.Payload) {
				packets.Add(1)
			}
		})
		time.Sleep(10 * time.Minute)
		assert.Zero(w, packets.Load())
		seen := w.presence(host)[m.id]
		assert.False(w, seen.Online)
		assert.WithinDuration(w, time.Now().Add(-10*time.Minute), seen.LastSeen, 10*time.Second)
	})
}

func TestVisitorReachesOnlyTheHostUntilAdmitted(t *testing.T) {
	simulate(t, func(w *world) {
		key, joiner := w.admit(identity.NewKey()), identity.NewKey()
		host, m := w.host(), w.member(key)
		v := w.ready(w.start(joiner, nil, w.invite.Pass(joiner.ID())))
		assert.True(w, w.reaches(v, host))
		assert.True(w, w.reaches(host, v))
		assert.False(w, w.reaches(v, m))
		assert.False(w, w.reaches(m, v))
		_, err := v.Locate(w.Context(), host.id)
		assert.ErrorIs(w, err, errNotMember)
		_, err = v.Presence(w.Context())
		assert.ErrorIs(w, err, errNotMember)

		w.admit(joiner)
		w.publish(host)
		assert.True(w, w.reaches(v, m))
		assert.Equal(w, 3, m.roster.Load().Len())

		w.publish(v)
		w.admit(identity.NewKey())
		w.publish(host)
		assert.Equal(w, 4, v.roster.Load().Len())
	})
}

func TestVisitorsRefusals(t *testing.T) {
	simulate(t, func(w *world) {
		early := w.visitor(w.invite)
		assert.ErrorIs(w, early.Ready(w.within(20*time.Second)), errUnknownSession)
		host := w.host()
		w.ready(early)

		unheard := w.visitor(w.newInvite())
		assert.ErrorIs(w, unheard.Ready(w.within(time.Second)), ErrUnknownInvite)
		w.publish(host)
		w.ready(unheard)

		thief := w.start(identity.NewKey(), nil, w.invite.Pass(early.id))
		assert.ErrorIs(w, thief.Ready(w.within(time.Second)), ErrUnknownInvite)
		stranger := w.start(identity.NewKey(), w.roster, nil)
		assert.ErrorIs(w, stranger.Ready(w.within(time.Second)), errNotMember)
		assert.False(w, w.reaches(stranger, host))

		host.Client.Close()
		assert.ErrorIs(w, w.visitor(w.invite).Ready(w.Context()), ErrHostOffline)
	})
}

func TestVisitorsAreBoundedPerInvite(t *testing.T) {
	simulate(t, func(w *world) {
		other := w.newInvite()
		w.host()
		for range maxInviteVisitors {
			w.ready(w.visitor(w.invite))
		}
		assert.ErrorIs(w, w.visitor(w.invite).Ready(w.within(time.Second)), errBusy)
		w.ready(w.visitor(other))
	})
}

func TestHostingNeedsTheTokenUnlessOpen(t *testing.T) {
	simulate(t, func(w *world) {
		w.entry.Grant = w.server.Locator().For(identity.Session{1}).Grant
		refused := w.start(w.hostKey, w.roster, nil)
		assert.ErrorIs(w, refused.Ready(w.Context()), errWrongToken)
		refused.Client.Close()

		w.server.Close()
		w.config.Open = true
		w.serve()
		w.host()
	})
}

func TestBothEndsMustProveTheirKeys(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.newCarrier(identity.NewKey())
		c.run()
		borrower := Dial(ClientConfig{Key: w.hostKey, Session: w.session, Server: w.entry, Carrier: c, Roster: func() *roster.Roster { return w.roster }})
		defer borrower.Close()
		assert.ErrorIs(w, borrower.Ready(w.within(3*time.Second)), ErrNotRegistered)

		w.entry.ID = identity.NewKey().ID()
		want := errWrongServer
		if w.features != 0 {
			want = ErrNotRegistered // it cannot open a note
		}
		assert.ErrorIs(w, w.start(w.hostKey, w.roster, nil).Ready(w.within(3*time.Second)), want)
	})
}

func TestMembersRefillARestartedServer(t *testing.T) {
	simulate(t, func(w *world) {
		var keys []identity.Key
		var members []*peer
		for range 10 {
			keys = append(keys, w.admit(identity.NewKey()))
		}
		const size = 200 << 10
		w.change(w.roster.SetPolicy(w.hostKey, strings.Repeat("#", size), nil, time.Now()))
		for _, key := range keys {
			members = append(members, w.start(key, w.roster, nil))
		}
		time.Sleep(2 * time.Second)
		w.server.Close()
		w.serve()
		var received atomic.Int64
		w.net.Tap(func(d simnet.Datagram) {
			if handshake := d.Payload[0]&0x80 != 0; d.To == w.addr && !handshake {
				received.Add(int64(d.Size))
			}
		})
		time.Sleep(wire.HelloInterval)
		assert.InDelta(w, 1.5*size, received.Load(), size/2, "one member uploads")
		for _, m := range members {
			assert.NoError(w, m.Err())
		}
		assert.Len(w, w.presence(members[0]), len(members))
	})
}

func TestNewerMemberUpdatesTheServerAndAStaleHost(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.host()
		w.member(w.admit(identity.NewKey()))
		time.Sleep(time.Second)
		assert.Equal(w, 2, host.roster.Load().Len())
	})
}

func TestRegistrationSurvivesLoss(t *testing.T) {
	simulate(t, func(w *world) {
		w.net.SetLoss(0.2)
		host := w.start(w.hostKey, w.roster, nil)
		assert.NoError(w, host.Ready(w.within(2*time.Minute)))
	})
}

func TestOversizedRequestIsRefused(t *testing.T) {
	simulate(t, func(w *world) {
		locate := &pb.LocateRequest{Node: make([]byte, maxRequest)}
		host := w.host()
		for _, request := range []*pb.RendezvousRequest{{}, {Kind: &pb.RendezvousRequest_Locate{Locate: locate}}} {
			_, err := host.ask(w.Context(), request)
			assert.ErrorIs(w, err, errBadRequest)
		}
		assert.Len(w, w.presence(host), 1)
	})
}

func TestRemovedNodeLearnsThatAndNoMore(t *testing.T) {
	simulate(t, func(w *world) {
		present, absent := w.admit(identity.NewKey()), w.admit(identity.NewKey())
		host, m, before := w.host(), w.member(present), w.roster
		w.change(w.roster.Remove(w.hostKey, present.ID(), roster.ReasonRemoved, time.Now()))
		w.change(w.roster.Remove(w.hostKey, absent.ID(), roster.ReasonRemoved, time.Now()))
		removal := w.roster.Head()
		w.publish(host)
		assert.ErrorIs(w, m.Err(), ErrRemoved)
		assert.False(w, w.reaches(m, host))
		assert.False(w, w.reaches(host, m))

		w.admit(identity.NewKey())
		w.publish(host)
		late := w.start(absent, before, nil)
		assert.ErrorIs(w, late.Ready(w.Context()), ErrRemoved)
		time.Sleep(3 * time.Minute)
		assert.Equal(w, removal.String(), m.roster.Load().Head().String())
		assert.Equal(w, removal.String(), late.roster.Load().Head().String())
		assert.Len(w, w.presence(host), 1)
	})
}

func TestRestoredHostLearnsWhatItMissed(t *testing.T) {
	for name, hostFirst := range map[string]bool{"from the server": false, "from a member": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				key, gone := w.admit(identity.NewKey()), w.admit(identity.NewKey())
				restored, err := w.roster.Restore(w.hostKey, time.Now())
				require.NoError(w, err)
				w.change(w.roster.Remove(w.hostKey, gone.ID(), roster.ReasonRemoved, time.Now()))
				var host, m *peer
				if hostFirst {
					host, m = w.ready(w.start(w.hostKey, restored, nil)), w.member(key)
				} else {
					m, host = w.member(key), w.ready(w.start(w.hostKey, restored, nil))
				}
				time.Sleep(2 * time.Second)
				settled := host.roster.Load()
				assert.True(w, settled.Removed(gone.ID()))
				assert.True(w, settled.Head().Covers(restored.Head()))
				assert.Equal(w, settled.Head().String(), m.roster.Load().Head().String())
			})
		})
	}
}

func TestStalledMemberHoldsUpNobody(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.admit(identity.NewKey()), w.admit(identity.NewKey())
		host, stalled, m := w.host(), w.member(a), w.member(b)
		stalled.machine.BlockUDP(true)
		for range 4 {
			w.change(w.roster.SetPolicy(w.hostKey, strings.Repeat("#", 50<<10)+time.Now().String(), nil, time.Now()))
			w.publish(host)
		}
		time.Sleep(time.Second)
		assert.True(w, m.roster.Load().Head().Equal(w.roster.Head()))
		stalled.machine.BlockUDP(false)
		time.Sleep(10 * time.Second)
		assert.True(w, stalled.roster.Load().Head().Equal(w.roster.Head()))
	})
}
