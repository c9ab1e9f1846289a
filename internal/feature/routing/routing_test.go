package routing

import (
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/ledger"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

func TestWithout(t *testing.T) {
	p := netip.MustParsePrefix
	assert.Equal(t, []netip.Prefix{p("10.0.0.0/9"), p("10.192.0.0/10")}, without(p("10.0.0.0/8"), p("10.128.0.0/10")))
	assert.Equal(t, []netip.Prefix{p("10.0.0.0/9")}, without(p("10.0.0.0/9"), p("10.128.0.0/10")))
	assert.Empty(t, without(p("10.128.0.0/16"), p("10.128.0.0/10")))
}

func TestRouteDoesNotAllocate(t *testing.T) {
	s := rig.New(t)
	rt := NewRouter(s.Join("a").Roster)
	rt.roster.Follow(rt.owners.Update)
	dst, routed := ledger.Me(s.Host.Roster).IPv6, false
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, routed = rt.Route(dst) }))
	assert.True(t, routed)
}

func TestANewConversationBringsNoNewOffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		o := &offers{Service: &Service{Config: Config{Roster: s.Host.Roster, Signer: s, Log: s.Host.Log}}, wake: task.NewSignal()}
		recorded := 0
		for i := range 2 * offerBurst {
			before, offer := o.Roster.Current(), &pb.RouteOffer{Prefixes: []string{fmt.Sprintf("172.16.%d.0/24", i)}}
			o.topic(&control.Conversation{Peer: s.Host.ID})(&pb.Control{Body: &pb.Control_RouteOffer{RouteOffer: offer}})
			if o.Roster.Current() != before {
				recorded++
			}
		}
		assert.Equal(t, offerBurst, recorded)
	})
}
