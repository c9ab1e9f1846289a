package routing

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/policy"
)

type traffic struct {
	Traffic
	flows []policy.SiteFlow
}

func (t traffic) SiteFlows() []policy.SiteFlow { return t.flows }

func TestASiteThatHasSpokenMayBeIdle(t *testing.T) {
	s, sites := rig.New(t), []netip.Prefix{netip.MustParsePrefix("192.168.50.0/24")}
	routes := roster.Routes{Prefixes: sites, NoNAT: sites}
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		r, err := r.OfferRoutes(key, key.ID(), routes, time.Now())
		require.NoError(t, err)
		return r.ApproveRoutes(key, key.ID(), routes, time.Now())
	})
	rt := &Service{Config: Config{Roster: s.Host.Roster}}
	rt.offered.Store(&offer{routes})
	unprovenAfter := func(flows ...policy.SiteFlow) []netip.Prefix {
		rt.Traffic = traffic{flows: flows}
		return rt.unproven(s.Host.Roster.Current())
	}
	assert.Equal(t, sites, unprovenAfter(policy.SiteFlow{Site: sites[0]}))
	assert.Empty(t, unprovenAfter(policy.SiteFlow{Site: sites[0], Heard: true}))
	assert.Empty(t, unprovenAfter())
}
