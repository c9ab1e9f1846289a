package forward

import (
	"context"
	"math"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/internal/feature/stream"
	"tunneld/internal/session/ledger"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
	"tunneld/policy"
)

// FuzzForward shows that a peer gets a connection only to the port that it named, at the
// node's own address, and only if the policy allows it.
func FuzzForward(f *testing.F) {
	s := rig.New(f)
	host, a, dialled := s.Host, s.Join("a"), make(chan netip.AddrPort, 1)
	Start(Config{
		Streams: &stream.Streams{Roster: host.Roster, Mux: host.Mux, Tasks: host.Tasks},
		Guard:   rig.Admitter(func(service policy.Service) bool { return service != policy.TCP(22) }),
		DialLocal: func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
			dialled <- to
			return nil, syscall.ECONNREFUSED
		},
	})
	for _, port := range []uint32{0, 22, 80, 1<<16 + 80} {
		f.Add(rig.Frame(f, &pb.StreamRequest{Port: port}))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		_, err := a.Ask(host, forwardHeader, input)
		switch req := new(pb.StreamRequest); {
		case !rig.Unframe(input, req) || req.GetPort() == 0 || req.GetPort() > math.MaxUint16:
			require.Equal(t, mux.CodeProtocol, rig.Code(err))
		case req.GetPort() == 22:
			require.Equal(t, mux.CodeDenied, rig.Code(err))
		default:
			require.Equal(t, stream.CodeRefused, rig.Code(err))
			require.Equal(t, netip.AddrPortFrom(ledger.Me(host.Roster).IPv4, uint16(req.GetPort())), <-dialled)
		}
		require.Empty(t, dialled)
	})
}
