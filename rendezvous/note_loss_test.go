package rendezvous

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

func TestNewsThatIsUndoneIsRetractedThoughItWasNotAcknowledged(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		w.host()
		original := w.member(key)
		time.Sleep(time.Second)
		w.net.SetDrop(func(d simnet.Datagram) bool { return d.Sender == original.machine })
		setClones := func(clones ...*boot) {
			w.locked(func() {
				n := w.server.bindings.nodes[key.ID()]
				n.boots = append(n.boots[:1], clones...)
				n.boots[0].binding.participant.notify()
			})
			time.Sleep(time.Second)
		}
		setClones(&boot{binding: new(binding)})
		require.True(w, original.Cloned())
		setClones()
		w.net.SetDrop(nil)
		time.Sleep(2 * lastRepeat)
		assert.False(w, original.Cloned())
	})
}

func TestAGoodbyeThatARegistrationOvertookIsIgnored(t *testing.T) {
	byNotes(t, func(w *world) {
		key := w.admit(identity.NewKey())
		w.host()
		late := &pb.NodeNote{Counter: noteCounter.Add(1), Goodbye: true}
		m := w.member(key)
		m.write(m.notes.Load().out.seal(late))
		time.Sleep(time.Second)
		assert.Equal(w, 2, w.server.Census().Members)
	})
}

func TestAllAgreeAfterNotesWereLostRepeatedAndReordered(t *testing.T) {
	for seed := range uint64(8) {
		byNotes(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 1))
			keys := make([]identity.Key, 6)
			for i := range keys {
				keys[i] = w.admit(identity.NewKey())
			}
			host := w.host()
			var members, removed []*peer
			for _, key := range keys {
				members = append(members, w.member(key))
			}
			w.net.SetLoss(random.Float64() / 2)
			w.net.SetDuplication(0.3)
			w.net.SetJitter(100 * time.Millisecond)
			for range len(keys) {
				switch random.IntN(3) {
				case 0:
					w.setPolicy(random.IntN(2 * maxParts * partSize))
				case 1:
					w.change(w.roster.Remove(w.hostKey, members[0].id, roster.ReasonRemoved, time.Now()))
					members, removed = members[1:], append(removed, members[0])
				case 2:
					w.server.Close()
					w.serve()
				}
				w.publish(host)
				time.Sleep(time.Duration(random.IntN(4)) * time.Second)
			}
			w.net.SetLoss(0)
			time.Sleep(time.Minute)

			assert.Equal(w, 1+len(members), w.server.Census().Members, "seed %d", seed)
			for _, m := range members {
				assert.NoError(w, m.Err(), "seed %d", seed)
				assert.Equal(w, w.roster.Head(), m.roster.Load().Head(), "seed %d", seed)
			}
			for _, m := range removed {
				assert.True(w, m.roster.Load().Removed(m.id), "seed %d", seed)
			}
		})
	}
}
