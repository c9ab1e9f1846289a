package routing

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/base/netmap"
	"tunneld/internal/machine/lans"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

// signer changes one ledger, and no member's.
type signer struct {
	*ledger.Ledger
	key identity.Key
}

func (s signer) Change(_ string, edit func(*roster.Roster, identity.Key) (*roster.Roster, error)) error {
	return s.Ledger.Change(func(r *roster.Roster) (*roster.Roster, error) { return edit(r, s.key) })
}

// FuzzOffers shows that an offer changes only its sender's entry, and approves nothing.
func FuzzOffers(f *testing.F) {
	s := rig.New(f)
	a := s.Join("a")
	f.Add(rig.Encode(f, &pb.RouteOffer{Prefixes: []string{"172.16.0.0/24", "fd01::/64"}, Exit: true}))
	for _, lan := range []string{"192.168.1.0/24", "192.168.0.0/16", "fd00::/24", "x"} {
		f.Add(rig.Encode(f, &pb.RouteOffer{Prefixes: []string{"10.77.1.0/24"}, Mapped: map[string]string{"10.77.1.0/24": lan}}))
	}
	f.Add(rig.Encode(f, &pb.RouteOffer{Prefixes: []string{"10.201.0.0/24", "::/0"}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		offer, l := new(pb.RouteOffer), s.Host.Fork()
		if proto.Unmarshal(input, offer) != nil {
			return
		}
		o := &offers{Service: &Service{Config: Config{Roster: l, Signer: signer{l, s.Host.Key}, Log: a.Log}}}
		o.topic(&control.Conversation{Peer: a.ID})(&pb.Control{Body: &pb.Control_RouteOffer{RouteOffer: offer}})
		changes := l.Current().Diff(s.Host.Roster.Current()).Members
		if offer.GetExit() && len(offer.GetPrefixes())+len(offer.GetNoNat())+len(offer.GetMapped()) == 0 {
			require.Len(t, changes, 1)
		}
		for _, c := range changes {
			require.Equal(t, a.ID, c.ID())
			require.True(t, l.Current().Routes(*c.Is).IsZero())
			for shown, lan := range c.Is.Offered.Mapped {
				require.True(t, lan.Contains(netmap.Move(shown.Addr(), lan)) && lan.Bits() == shown.Bits(), lan)
			}
			for _, p := range c.Is.Offered.Prefixes {
				require.True(t, p.IsValid() && p == p.Masked() && p.Bits() > 0, p)
			}
		}
	})
}

// FuzzAttachments shows that a router speaks only for itself, and that its worst word counts.
func FuzzAttachments(f *testing.F) {
	f.Add(rig.Encode(f, &pb.Attachments{ByDefault: []string{"172.16.0.0/24", "fd01::/64"}, Detached: []string{"172.16.0.0/24"}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		news, router := new(pb.Attachments), identity.ID{1}
		if proto.Unmarshal(input, news) != nil {
			return
		}
		a := startAttachments(new(Service))
		a.topic(&control.Conversation{Peer: router})(&pb.Control{Body: &pb.Control_Attachments{Attachments: news}})
		if len(news.GetByDefault())+len(news.GetDetached()) > roster.MaxRoutes {
			require.Empty(t, a.reaches)
			return
		}
		require.Len(t, a.reaches, 1)
		for _, text := range news.GetDetached() {
			if p, err := netip.ParsePrefix(text); err == nil {
				require.Equal(t, lans.Detached, a.of(router, p))
			}
		}
	})
}
