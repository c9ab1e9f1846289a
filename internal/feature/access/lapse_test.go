package access

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/mux"
	"tunneld/policy"
)

func raise(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
	return r.Raise(key, time.Now())
}

func TestAnEndDateHoldsThroughSleepAndAClockPutBack(t *testing.T) {
	const syn, ack, week = 0x02, 0x10, 7 * 24 * time.Hour
	for _, own := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			s, header := rig.New(t), mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
			a, b := s.Join("a"), s.Join("b")
			dated := map[bool]identity.ID{true: a.ID, false: b.ID}[own]
			var slept atomic.Int64 // the clock goes on meanwhile, and timers do not
			sleep := func(d time.Duration) {
				slept.Add(int64(d))
				time.Sleep(2 * clockLook)
			}
			g, lapses := NewGuard(a.ID, a.Log), make(chan identity.ID, 2)
			g.now = func() time.Time { return time.Now().Add(time.Duration(slept.Load())) }
			g.OnLapse = func(id identity.ID) { lapses <- id }
			a.Roster.FollowFirst(g.Follow)
			a.Tasks.Go(func(ctx context.Context) { g.WatchEnds(ctx, a.Roster) })
			t.Cleanup(func() { g.Close() })
			s.Must(raise)
			s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
				return r.SetStanding(key, dated, roster.Standing{Until: time.Now().Add(week)}, time.Now())
			})
			assert.True(t, g.Filter.Inbound(b.ID, segment(b, a, syn)))
			woken := make(chan struct{})
			a.Mux.Handle(header, func(stream *mux.Stream) {
				defer close(woken)
				assert.True(t, g.Admit(stream, policy.TCP(22)))
				sleep(week)
			})
			_, err := b.Ask(a, header, nil)
			<-woken
			assert.ErrorContains(t, err, "has ended", "an open stream")
			assert.False(t, g.Filter.Inbound(b.ID, segment(b, a, ack)), "an open flow")
			assert.False(t, g.Filter.Outbound(b.ID, segment(a, b, syn)))
			assert.Equal(t, dated, <-lapses)

			sleep(-week)
			assert.True(t, g.Filter.Inbound(b.ID, segment(b, a, syn)), "the clock was wrong")
			s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
				return r.Upkeep(key, time.Now().Add(week))
			})
			assert.False(t, g.Filter.Inbound(b.ID, segment(b, a, syn)), "an admin has signed the lapse")
		})
	}
}

func TestTheRulesHaveJustTheActiveMembers(t *testing.T) {
	for seed := range uint64(5) {
		s, random, now := rig.New(t), rand.New(rand.NewPCG(seed, 2)), time.Now()
		s.Must(raise)
		l, g := s.Host.Roster, NewGuard(s.Host.ID, s.Host.Log)
		g.now = func() time.Time { return now }
		l.FollowFirst(g.Follow)
		for range 100 {
			now = now.Add(time.Duration(random.IntN(7)-2) * time.Hour)
			require.NoError(t, l.Change(func(r *roster.Roster) (*roster.Roster, error) {
				members := slices.Collect(r.Members())
				if m := members[random.IntN(len(members))]; m.ID != s.Host.ID && random.IntN(2) == 0 {
					standing := roster.Standing{Until: now.Add(time.Duration(random.IntN(9)) * time.Hour), Pending: random.IntN(6) == 0}
					return r.SetStanding(s.Host.Key, m.ID, standing, now)
				}
				return s.Stir(r, random), nil
			}))
			r := l.Current()
			g.heedEnds(r)
			for m := range r.Members() {
				require.Equal(t, r.Active(m.ID, now), g.Filter.Rules().Carries(m.ID, m.IPv4), "seed %d: %s", seed, m.Name)
			}
		}
	}
}
