package rendezvous

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func byNotes(t *testing.T, test func(*world)) { simulateWith(t, wire.FeatureNotes, test) }

// diallers returns a function that counts the nodes that have begun a handshake since.
func (w *world) diallers() func() int {
	var mu sync.Mutex
	seen := make(map[netip.AddrPort]bool)
	w.net.Tap(func(d simnet.Datagram) {
		mu.Lock()
		defer mu.Unlock()
		if d.To == w.addr && d.Payload[0]&0xf0 == 0xc0 {
			seen[d.From] = true
		}
	})
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(seen)
	}
}

func (w *world) setPolicy(size int) {
	w.change(w.roster.SetPolicy(w.hostKey, strings.Repeat("#", size)+time.Now().String(), nil, time.Now()))
}

func (p *peer) connected() bool {
	l := p.current().line
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn != nil
}

func TestANoteOpensOnlyInItsDirectionAndBinding(t *testing.T) {
	key, want := newNoteKey([32]byte{1}, 2, nodeNotePurpose), &pb.NodeNote{Counter: 3, Goodbye: true}
	golden, err := hex.DecodeString("149c521166603cef91bcb5628680abed0c8b97727256ea50a88f0655dbfd393076eb1cae7729aa282567ff3a5b")
	require.NoError(t, err)
	got := new(pb.NodeNote)
	require.True(t, key.open(golden, got))
	assert.True(t, proto.Equal(want, got))
	assert.Len(t, key.seal(want), len(golden))
	assert.NotEqual(t, golden, key.seal(want), "each has its own nonce")

	assert.False(t, newNoteKey([32]byte{1}, 2, serverNotePurpose).open(golden, got))
	assert.False(t, newNoteKey([32]byte{1}, 3, nodeNotePurpose).open(golden, got))
	for size := range golden {
		assert.False(t, key.open(golden[:size], got))
	}
}

func TestTheLargestNotesFitInAPacket(t *testing.T) {
	key, most := newNoteKey([32]byte{}, 1, nodeNotePurpose), ^uint64(0)
	part := &pb.ServerNote{Exchange: most, Serial: most, Part: maxParts, LastPart: maxParts, Replies: make([]byte, partSize), Confirm: true}
	assert.LessOrEqual(t, len(key.seal(part)), packetSize)

	request := &pb.NodeNote{Upload: &pb.NodeNote_Upload{Update: make([]byte, packetSize)}}
	for !fits(request) {
		request.Upload.Update = request.Upload.Update[1:]
	}
	request.Counter, request.Exchange = most, most
	assert.LessOrEqual(t, len(key.seal(request)), packetSize)
}

func TestEverydayWorkNeedsNoHandshake(t *testing.T) {
	byNotes(t, func(w *world) {
		key, joiner := w.admit(identity.NewKey()), identity.NewKey()
		host := w.host()
		time.Sleep(3 * idleConnection)
		diallers := w.diallers()

		m, v := w.member(key), w.ready(w.start(joiner, nil, w.invite.Pass(joiner.ID())))
		assert.Equal(w, []identity.ID{host.id}, v.Admins())
		w.admit(joiner)
		w.publish(host)
		w.publish(v)
		_, err := v.Locate(w.Context(), m.id)
		assert.NoError(w, err)
		assert.Len(w, w.presence(v), 3)
		w.change(w.roster.Remove(w.hostKey, m.id, roster.ReasonRemoved, time.Now()))
		w.publish(host)
		assert.ErrorIs(w, m.Err(), ErrRemoved)
		assert.True(w, v.roster.Load().Removed(m.id))
		assert.Zero(w, diallers())
	})
}

func TestARegistrationTakesOneRoundTripAndAChangeOneTripEachWay(t *testing.T) {
	byNotes(t, func(w *world) {
		const trip = 20 * time.Millisecond
		w.net.SetLatency(trip)
		key := w.admit(identity.NewKey())
		host := w.host()
		time.Sleep(3 * idleConnection)
		began := time.Now()
		m := w.member(key)
		assert.Equal(w, 6*trip, time.Since(began), "a cookie, a binding and the registration")

		w.admit(identity.NewKey())
		host.roster.Store(w.roster)
		host.Publish()
		time.Sleep(2*trip + time.Millisecond)
		assert.Equal(w, w.roster.Head(), m.roster.Load().Head())
	})
}

func TestOnlyLargeNewsIsFetchedAndTheConnectionThenCloses(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		for _, size := range []int{(maxParts - 1) * partSize, maxParts * partSize} {
			w.setPolicy(size)
			w.publish(host)
			time.Sleep(time.Second)
			assert.Equal(w, w.roster.Head(), m.roster.Load().Head())
			assert.Equal(w, size == maxParts*partSize, m.connected())
		}
		time.Sleep(3 * idleConnection)
		assert.False(w, host.connected() || m.connected())
		w.admit(identity.NewKey())
		w.publish(host)
		assert.Equal(w, w.roster.Head(), m.roster.Load().Head())
	})
}

func TestNewsOfManyNotesSurvivesLoss(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		w.net.SetLoss(0.2)
		w.setPolicy((maxParts - 1) * partSize)
		w.publish(host)
		time.Sleep(time.Minute)
		assert.Equal(w, w.roster.Head(), m.roster.Load().Head())
	})
}

func TestALongPresenceListComesByQUIC(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		w.host()
		m := w.member(key)
		w.locked(func() {
			for n := range maxNotedPresence {
				w.server.sessions[w.session].departed[numbered(n)] = time.Now()
			}
		})
		assert.Len(w, w.presence(m), maxNotedPresence+2)
		assert.True(w, m.connected())
		time.Sleep(idleConnection + time.Second)
		assert.False(w, m.connected())
	})
}

func TestAskingOftenWhoIsInALargeSessionIsNotHeldUp(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host := w.host()
		w.locked(func() {
			for n := range 10_000 {
				w.server.sessions[w.session].departed[numbered(n)] = time.Now()
			}
		})
		for range 20 {
			began := time.Now()
			w.presence(host)
			assert.Less(w, time.Since(began), 500*time.Millisecond)
		}

		w.member(key)
		time.Sleep(2 * time.Second)
		assert.True(w, w.presence(host)[key.ID()].Online)
	})
}

func TestOneOfACrowdDialsARestartedServer(t *testing.T) {
	byNotes(t, func(w *world) {
		keys := make([]identity.Key, 20)
		for i := range keys {
			keys[i] = w.admit(identity.NewKey())
		}
		diallers := w.diallers()
		for _, key := range keys {
			w.start(key, w.roster, nil)
		}
		time.Sleep(uploadTurn / 2)
		assert.Equal(w, len(keys), w.server.Census().Members, "the rest did not have to ask again")
		assert.Equal(w, 1, diallers())

		w.server.Close()
		w.serve()
		diallers = w.diallers()
		time.Sleep(2 * time.Second)
		assert.Equal(w, len(keys), w.server.Census().Members, "they heard its goodbye")
		assert.Equal(w, 1, diallers())
	})
}

func TestAnotherIsAskedWhenTheFirstUploaderVanishes(t *testing.T) {
	byNotes(t, func(w *world) {
		w.net.SetLatency(20 * time.Millisecond)
		a, b := w.admit(identity.NewKey()), w.admit(identity.NewKey())
		w.setPolicy(packetSize)
		first := w.start(a, w.roster, nil)
		time.Sleep(130 * time.Millisecond)
		first.machine.BlockUDP(true)
		assert.NoError(w, w.start(b, w.roster, nil).Ready(w.within(uploadTurn+lastRepeat+time.Second)))
	})
}

func TestABindingWaitsForOneRefillAtATime(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		for range 3 {
			id := identity.SessionOf(identity.NewKey().ID())
			join := &pb.Registration{Session: id[:], Grant: w.server.token.grant(id), Head: encodeHead(w.roster)}
			for _, p := range []*peer{host, m} {
				request := &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: join}}
				p.write(p.notes.Load().out.seal(&pb.NodeNote{Counter: noteCounter.Add(1), Request: request}))
				time.Sleep(100 * time.Millisecond)
			}
		}
		waiting := 0
		w.locked(func() {
			for _, s := range w.server.sessions {
				waiting += len(s.refill.waiting)
			}
		})
		assert.Equal(w, 1, waiting)
	})
}

func TestMembersThatMissedANewAdminReturnWithoutTakingTurns(t *testing.T) {
	byNotes(t, func(w *world) {
		keys := make([]identity.Key, 5)
		for i := range keys {
			keys[i] = w.admit(identity.NewKey())
		}
		w.change(w.roster.Raise(w.hostKey, time.Now()))
		stale := w.roster
		w.change(w.roster.AddAdmin(w.hostKey, keys[0].ID(), roster.RoleFull, time.Now()))
		w.host()
		for _, key := range keys {
			w.start(key, stale, nil)
		}
		time.Sleep(firstRepeat)
		assert.Equal(w, 1+len(keys), w.server.Census().Members)
	})
}

func TestNodesOfBothKindsShareASession(t *testing.T) {
	byNotes(t, func(w *world) {
		a, b := w.admit(identity.NewKey()), w.admit(identity.NewKey())
		host, noting := w.host(), w.member(a)
		w.features = 0
		dialling := w.member(b)
		assert.True(w, w.reaches(noting, dialling))
		w.admit(identity.NewKey())
		w.publish(host)
		assert.Equal(w, w.roster.Head(), noting.roster.Load().Head())
		assert.Equal(w, w.roster.Head(), dialling.roster.Load().Head())
	})
}

func TestARepeatedOrDamagedNoteChangesNothing(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		w.host()
		m := w.member(key)
		time.Sleep(time.Second)
		notes := m.notes.Load()
		used := notes.out.seal(&pb.NodeNote{Counter: noteCounter.Add(1)})
		m.write(used)
		time.Sleep(time.Second)
		m.write(notes.out.seal(&pb.NodeNote{Counter: noteCounter.Load(), Goodbye: true}))
		damaged := notes.out.seal(&pb.NodeNote{Counter: noteCounter.Add(1), Goodbye: true})
		damaged[noteHeader]++
		m.write(damaged)
		time.Sleep(time.Second)
		assert.Equal(w, 2, w.server.Census().Members)
		assert.EqualValues(w, 1, w.server.counters.Drops[tally.BadFrame].Load())
	})
}

func TestNotedRequestsArePaced(t *testing.T) {
	byNotes(t, func(w *world) {
		w.net.SetLatency(time.Microsecond)
		host, began := w.host(), time.Now()
		for range requestPace.burst + 2*int(requestPace.rate) {
			w.presence(host)
		}
		assert.Greater(w, time.Since(began), 1900*time.Millisecond)
	})
}

func TestUnansweredMessagesAreBounded(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		time.Sleep(time.Second)
		m.machine.BlockUDP(true)
		w.admit(identity.NewKey())
		w.publish(host)
		time.Sleep(2 * maxUnanswered * lastRepeat)
		var feed *noteFeed
		w.locked(func() { feed = w.server.sessions[w.session].participants[wire.TagOf(m.id)].binding.notes.feed })
		feed.mu.Lock()
		defer feed.mu.Unlock()
		assert.Len(w, feed.unanswered, maxUnanswered)
	})
}

func TestAMemberBelowTheLevelIsRefusedByNote(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		w.change(w.roster.Raise(w.hostKey, time.Now()))
		w.publish(host)
		request := &pb.Registration{Session: w.session[:], Head: encodeHead(w.roster), Level: 1}
		_, err := m.ask(w.Context(), &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: request}})
		assert.ErrorIs(w, err, errTooOld)
	})
}

// FuzzNodeNotes has a member say anything in a note.
func FuzzNodeNotes(f *testing.F) {
	join := &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: new(pb.Registration)}}
	for _, note := range []*pb.NodeNote{{Request: join, Upload: new(pb.NodeNote_Upload)}, {Received: 1}, {Goodbye: true}} {
		seed, err := proto.Marshal(note)
		require.NoError(f, err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		byNotes(t, func(w *world) {
			key := w.admit(identity.NewKey())
			host, m := w.host(), w.member(key)
			note := &pb.NodeNote{Counter: noteCounter.Add(1)}
			note.ProtoReflect().SetUnknown(content)
			m.write(m.notes.Load().out.seal(note))
			time.Sleep(time.Second)
			assert.True(w, w.presence(host)[host.id].Online)
		})
	})
}

// FuzzServerNotes has a server say anything in two notes.
func FuzzServerNotes(f *testing.F) {
	var refusal bytes.Buffer
	require.NoError(f, writeMessage(&refusal, errBusy.reply()))
	first, _ := proto.Marshal(&pb.ServerNote{Serial: 1, LastPart: 1, Replies: refusal.Bytes()})
	second, _ := proto.Marshal(&pb.ServerNote{Serial: 1, Part: 1, LastPart: 1})
	f.Add(first, second)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		x := &noteExchange{replies: make(chan []news, 1)}
		for _, content := range [][]byte{first, second} {
			if note := new(pb.ServerNote); proto.Unmarshal(content, note) == nil {
				x.take(note)
			}
			assert.LessOrEqual(t, len(x.parts), maxParts)
		}
	})
}
