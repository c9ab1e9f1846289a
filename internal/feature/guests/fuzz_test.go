package guests

import (
	"math"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

type noNames struct{}

func (noNames) Update()                   {}
func (noNames) AnswersAt(netip.Addr) bool { return false }

// FuzzGatewayQuery shows that a gateway gives its terms to the host alone, and only
// for a query that is sound.
func FuzzGatewayQuery(f *testing.F) {
	s := rig.New(f)
	gateway, other := s.Join("gateway"), s.Join("other")
	g := Start(Config{
		Roster: gateway.Roster, Key: gateway.Key, Store: gateway.Store(), Network: simnet.New(1).Host("gateway", simnet.Public),
		Mux: gateway.Mux, Names: noNames{}, Tasks: gateway.Tasks, Log: gateway.Log,
	})
	key := g.key().Public()
	for _, query := range []*pb.GatewayQuery{{}, {First: true, Port: 7000}, {Port: 1 << 16}} {
		f.Add(rig.Frame(f, query), true)
		f.Add(rig.Frame(f, query), false)
	}
	f.Fuzz(func(t *testing.T, input []byte, fromHost bool) {
		query, terms := new(pb.GatewayQuery), new(pb.GatewayTerms)
		sound := rig.Unframe(input, query) && query.GetPort() <= math.MaxUint16
		switch {
		case !fromHost:
			_, err := other.Ask(gateway, gatewayHeader, input)
			require.Equal(t, mux.CodeDenied, rig.Code(err))
		case !sound:
			_, err := s.Host.Ask(gateway, gatewayHeader, input)
			require.Equal(t, mux.CodeProtocol, rig.Code(err))
		case len(query.GetGuest()) != len(identity.ID{}): // or it waits for that guest
			output, err := s.Host.Ask(gateway, gatewayHeader, input)
			require.True(t, rig.Unframe(output, terms), err)
			require.Equal(t, key[:], terms.GetWireguardKey())
			require.NotZero(t, terms.GetPort())
			if query.GetFirst() && query.GetPort() != 0 {
				require.Equal(t, query.GetPort(), terms.GetPort())
			}
		}
	})
}
