package access

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/testing/rig"
	"tunneld/mux"
	"tunneld/policy"
)

func TestFollowingAgreesWithCompilingAfresh(t *testing.T) {
	for seed := range uint64(5) {
		s, random := rig.New(t), rand.New(rand.NewPCG(seed, 1))
		l, g := s.Host.Roster, NewGuard(s.Host.ID, s.Host.Log)
		l.FollowFirst(g.Follow)
		ever := map[identity.ID]netip.Addr{}
		for range 60 {
			require.NoError(t, l.Change(func(r *roster.Roster) (*roster.Roster, error) {
				return s.Stir(s.Stir(r, random), random), nil
			}))
			r := l.Current()
			g.Serve(l.Current().Routes(ledger.Me(l)))
			var parsed *policy.Policy
			if source := r.Policy().Source; source != "" {
				parsed, _ = policy.Parse(source)
				require.Empty(t, g.trouble())
			}
			for m := range r.Members() {
				ever[m.ID] = m.IPv4
			}
			want, got := policy.Compile(parsed, rulebook.Session(r, r.Policy().Names)), g.Filter.Rules()
			for from := range ever {
				for to, own := range ever {
					for _, addr := range []netip.Addr{own, netip.MustParseAddr("172.16.1.1"), netip.MustParseAddr("192.0.2.1")} {
						verdicts := func(rules *policy.Rules) [3]bool {
							carried, allowed := rules.Reaches(from, to, addr, policy.TCP(80))
							return [3]bool{carried, allowed, rules.Allows(from, to, policy.TCP(80))}
						}
						require.Equal(t, verdicts(want), verdicts(got), "seed %d: %s", seed, addr)
					}
				}
			}
		}
	}
}

func TestANewPolicyEndsAStreamThatItDenies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, header := rig.New(t), mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		a, g := s.Join("a"), NewGuard(s.Host.ID, s.Host.Log)
		s.Host.Roster.FollowFirst(g.Follow)
		s.Host.Mux.Handle(header, func(stream *mux.Stream) {
			if assert.True(t, g.Admit(stream, policy.TCP(22))) {
				assert.NoError(t, s.Change("policy set", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
					return r.SetPolicy(key, "\n", nil, time.Now())
				}))
			}
		})
		_, err := a.Ask(s.Host, header, nil)
		assert.Equal(t, mux.CodeDenied, rig.Code(err))
	})
}
