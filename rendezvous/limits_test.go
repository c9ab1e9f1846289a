package rendezvous

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func (w *world) locked(f func()) {
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	f()
}

func numbered(n int) identity.ID { return identity.ID{byte(n), byte(n >> 8), 1} }

// nthSource returns an address that no other number has.
func nthSource(n int) netip.Addr { return netip.AddrFrom4([4]byte{100, 64, byte(n >> 8), byte(n)}) }

func (w *world) bindNumber(n int, boot uint64) bool {
	from := route{new(recorder), netip.AddrPortFrom(nthSource(n), 1)}
	return w.server.bindings.bind(wire.Hello{Node: numbered(n), Boot: boot, Seq: 1}, [32]byte{}, from, time.Now()) != 0
}

func TestHalfOpenBindingsAreBoundedAndHoldUpNoMember(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		w.locked(func() {
			for n := range maxPending + 1 {
				require.Equal(w, n < maxPending, w.bindNumber(n, 1))
			}
		})
		assert.True(w, w.reaches(m, host))
		time.Sleep(registerGrace + 2*sweepInterval)
		_, bindings, pending := w.tables()
		assert.Equal(w, []int{2, 0}, []int{bindings, pending})
		w.member(w.admit(identity.NewKey()))
	})
}

func TestWhatIsKeptAgainstReplaysIsBounded(t *testing.T) {
	byNotes(t, func(w *world) {
		w.locked(func() {
			table := &w.server.bindings
			for boot := range uint64(2 * maxBoots) {
				w.bindNumber(0, boot)
			}
			assert.Len(w, table.nodes[numbered(0)].boots, maxBoots)
			for n := range maxIdleNodes + 10 {
				table.nodes[numbered(1+n)] = &node{heard: time.Now()}
			}
			table.expire(time.Now())
			assert.Len(w, table.nodes, 1+maxIdleNodes)
		})
	})
}

func TestKeyAgreementsArePaced(t *testing.T) {
	byNotes(t, func(w *world) {
		agreed := func(tries int, from func(int) netip.Addr) (count int) {
			for n := range tries {
				if w.server.mayAgree(from(n)) {
					count++
				}
			}
			return count
		}
		assert.Equal(w, sourceAgreementPace.burst, agreed(2*sourceAgreementPace.burst, func(int) netip.Addr { return nthSource(0) }))
		time.Sleep(time.Minute)
		assert.Equal(w, agreementPace.burst, agreed(2*agreementPace.burst, nthSource))
	})
}

func TestHandshakesArePaced(t *testing.T) {
	byNotes(t, func(w *world) {
		allowed := 0
		for n := range handshakePace.burst {
			var b *binding
			w.locked(func() {
				w.bindNumber(n, 1)
				b, _ = w.server.bindings.nodes[numbered(n)].running()
			})
			for range redialPace.burst + 1 {
				if _, err := w.server.allowHandshake(w.Context(), &quic.ClientInfo{RemoteAddr: virtualAddr(b.number)}); err == nil {
					allowed++
				}
			}
			if n == 0 {
				assert.Equal(w, redialPace.burst, allowed)
			}
		}
		assert.Equal(w, handshakePace.burst, allowed)
	})
}

func TestRequestsArePacedAndBounded(t *testing.T) {
	simulateWith(t, 0, func(w *world) {
		w.net.SetLatency(time.Microsecond)
		host, began := w.host(), time.Now()
		for range requestPace.burst + 2*int(requestPace.rate) {
			w.presence(host)
		}
		assert.Greater(w, time.Since(began), 1900*time.Millisecond)

		time.Sleep(time.Second)
		opened := 1 // the registration
		for _, err := host.current().line.conn.OpenStream(); err == nil; _, err = host.current().line.conn.OpenStream() {
			opened++
		}
		assert.Equal(w, maxStreams, opened)
	})
}

func TestSessionsAreBounded(t *testing.T) {
	simulate(t, func(w *world) {
		w.locked(func() {
			for n := range maxSessions {
				s, err := w.server.openSession(identity.Session{byte(n), byte(n >> 8)})
				require.NoError(w, err)
				s.participants[wire.Tag{}] = new(participant)
			}
		})
		host := w.start(w.hostKey, w.roster, nil)
		assert.ErrorIs(w, host.Ready(w.within(time.Second)), errFull)
		w.locked(func() {
			clear(w.server.sessions[identity.Session{}].participants)
			_, err := w.server.openSession(w.session)
			assert.NoError(w, err, "an empty session makes room")
			assert.Len(w, w.server.sessions, maxSessions)
		})
	})
}

func TestMembersAreBoundedOverAllRosters(t *testing.T) {
	byNotes(t, func(w *world) {
		const size = 64
		for w.roster.Len() < size {
			w.admit(identity.NewKey())
		}
		w.locked(func() {
			for n := range maxMembers / size {
				w.server.sessions[identity.Session{byte(n), byte(n >> 8)}] = &session{roster: &cachedRoster{Roster: w.roster}, used: time.Now()}
			}
		})
		late, update := &session{id: w.session}, w.roster.Since(roster.Head{})
		assert.ErrorIs(w, w.server.merge(late, update), errFull)
		w.locked(func() { delete(w.server.sessions, identity.Session{}) })
		assert.NoError(w, w.server.merge(late, update))
	})
}

func TestVisitorsAreBoundedOverAllInvites(t *testing.T) {
	assert.True(t, (&session{visitors: maxVisitors - 1}).roomToVisit(identity.ID{}))
	assert.False(t, (&session{visitors: maxVisitors}).roomToVisit(identity.ID{}))
}

func TestStrangersUploadsAreBounded(t *testing.T) {
	byNotes(t, func(w *world) {
		for n := range maxUploads + 1 {
			r := registration{server: w.server, session: &session{turn: make(chan struct{}, 1)}}
			done, err := r.awaitTurn(w.Context(), false)
			if n == maxUploads {
				assert.ErrorIs(w, err, errBusy)
			} else if assert.NoError(w, err) {
				defer done()
			}
		}
	})
}

func TestPrivateAddressesAreBounded(t *testing.T) {
	assert.Len(t, decodeAddrs(slices.Repeat([][]byte{encodeAddr(lanAddr)}, maxPrivateAddrs+1)), maxPrivateAddrs)
}

// FuzzRequests has a member say anything on a stream of its own.
func FuzzRequests(f *testing.F) {
	for _, request := range []*pb.RendezvousRequest{
		{Kind: &pb.RendezvousRequest_HostSession{HostSession: &pb.Registration{Session: make([]byte, len(identity.Session{}))}}},
		{Kind: &pb.RendezvousRequest_Locate{Locate: &pb.LocateRequest{Node: make([]byte, len(identity.ID{}))}}},
	} {
		var seed bytes.Buffer
		require.NoError(f, writeMessage(&seed, request))
		f.Add(seed.Bytes())
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		simulateWith(t, 0, func(w *world) {
			host := w.host()
			stream, err := host.current().line.conn.OpenStream()
			require.NoError(w, err)
			_, _ = stream.Write(request) // it may be refused half way
			_ = stream.Close()
			time.Sleep(time.Second)
			assert.Len(w, w.presence(host), 1)
		})
	})
}

func TestPacketsWaitingForQUICAreBounded(t *testing.T) {
	s := &Server{packets: newQUICSocket(nil, queuedPackets), counters: new(tally.Counters), bindings: bindings{byRoute: map[route]*binding{{}: {}}}}
	s.deliverQUIC(make([]byte, maxQUICPacket+1), route{})
	assert.Empty(t, s.packets.queue)
	for range queuedPackets + 1 {
		s.deliverQUIC([]byte{0x40}, route{})
	}
	assert.EqualValues(t, 1, s.counters.Drops[tally.QueueFull].Load())
}

func TestHandshakesOfNewNodesSlowTheBindingOfMore(t *testing.T) {
	byNotes(t, func(w *world) {
		for n := range agreementPace.burst/handshakeCost + 1 {
			var b *binding
			w.locked(func() {
				w.bindNumber(n, 1)
				b, _ = w.server.bindings.nodes[numbered(n)].running()
			})
			_, err := w.server.allowHandshake(w.Context(), &quic.ClientInfo{RemoteAddr: virtualAddr(b.number)})
			require.NoError(w, err)
		}
		assert.False(w, w.server.mayAgree(nthSource(0)))
	})
}

func TestNewcomersWaitingForAKeyAgreementAreBounded(t *testing.T) {
	s := &Server{agreements: agreementPace.limiter(), newcomers: make(chan greeting, queuedNewcomers)}
	for n := range queuedNewcomers + 1 {
		assert.Equal(t, n < queuedNewcomers, s.queueNewcomer(greeting{from: route{addr: netip.MustParseAddrPort("127.0.0.1:1")}}))
	}
}
