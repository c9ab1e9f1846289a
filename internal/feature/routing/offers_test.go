package routing

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestAMappingIsOfferedAgainOnceTheHostCanRecordIt(t *testing.T) {
	s, shown := rig.New(t), netip.MustParsePrefix("10.77.1.0/24")
	a, routes := s.Join("a"), roster.Routes{Prefixes: []netip.Prefix{shown}}
	record := func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.OfferRoutes(key, a.ID, routes, time.Now())
	}
	s.Must(record)
	routes.Mapped = map[netip.Prefix]netip.Prefix{shown: netip.MustParsePrefix("192.168.1.0/24")}
	o := &offers{Service: &Service{Config: Config{Roster: a.Roster}}}
	o.offered.Store(&offer{routes})
	assert.True(t, o.recorded(a.Roster.Current()), "an old host has recorded all that it can")

	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSoftware(key, key.ID(), roster.Software{Level: roster.Level2}, time.Now())
	})
	assert.False(t, o.recorded(a.Roster.Current()))
	s.Must(record)
	assert.True(t, o.recorded(a.Roster.Current()))
}
