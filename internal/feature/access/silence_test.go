package access

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/mux"
	"tunneld/policy"
)

// segment returns an IPv4 packet with an empty TCP segment, to port 22.
func segment(from, to *rig.Member, flags byte) []byte {
	p := append([]byte{0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0}, ledger.Me(from.Roster).IPv4.AsSlice()...)
	p = binary.BigEndian.AppendUint32(append(p, ledger.Me(to.Roster).IPv4.AsSlice()...), 4000<<16|22)
	return append(p, 0, 0, 0, 0, 0, 0, 0, 0, 5<<4, flags, 1, 0, 0, 0, 0, 0)
}

func TestStrictSilenceDeniesAllUntilAnAdminIsHeard(t *testing.T) {
	const syn, ack, limit = 0x02, 0x10, time.Minute
	for _, strict := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s, header := rig.New(t), mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
			a, b := s.Join("a"), s.Join("b")
			var slept atomic.Int64 // the clock goes on meanwhile, and timers do not
			now := func() time.Time { return time.Now().Add(time.Duration(slept.Load())) }
			start := func() *Guard {
				g := NewGuard(a.ID, a.Log)
				g.now = now
				a.Roster.Follow(g.Follow)
				a.Tasks.Go(func(ctx context.Context) { g.WatchSilence(ctx, a.Roster) })
				t.Cleanup(func() { g.Close() })
				return g
			}
			g := start()
			s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, now()) })
			s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
				return r.SetSilence(key, roster.Silence{After: limit, Strict: strict}, now())
			})
			assert.True(t, g.Filter.Inbound(b.ID, segment(b, a, syn)))
			a.Mux.Handle(header, func(stream *mux.Stream) {
				if assert.True(t, g.Admit(stream, policy.TCP(22))) {
					slept.Store(int64(limit))
					time.Sleep(2 * clockLook)
				}
			})
			_, err := b.Ask(a, header, nil)
			assert.Equal(t, strict, rig.Code(err) == mux.CodeDenied, "an open stream")
			assert.Equal(t, !strict, g.Filter.Inbound(b.ID, segment(b, a, ack)), "an open flow")
			assert.Equal(t, !strict, g.Filter.Outbound(b.ID, segment(a, b, syn)))
			restarted := start()
			assert.Equal(t, !strict, restarted.Filter.Inbound(b.ID, segment(b, a, syn)))

			s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Upkeep(key, now()) })
			assert.True(t, g.Filter.Inbound(b.ID, segment(b, a, ack)))
			assert.True(t, restarted.Filter.Inbound(b.ID, segment(b, a, syn)))
			time.Sleep(2 * clockLook) // for the handler to end
		})
	}
}
