package node

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/pb"
	"tunneld/internal/simnet"
	"tunneld/mux"
)

// FuzzControl has a member and its host send each other a control message.
func FuzzControl(f *testing.F) {
	id := make([]byte, len(identity.ID{}))
	for _, m := range []*pb.Control{
		{Body: &pb.Control_Roster{Roster: &pb.RosterNews{Update: []byte{0x0a, 0}}}},
		{Body: &pb.Control_Goodbye{Goodbye: &pb.Goodbye{}}},
		{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: id, Addrs: []string{"192.0.2.1:1"}}}},
		{Body: &pb.Control_Sighting{Sighting: &pb.Sighting{Peer: id, Addrs: []string{"[2001:db8::1]:1"}}}},
		{Body: &pb.Control_RollCall{RollCall: &pb.RollCall{}}},
		{Body: &pb.Control_Attendance{Attendance: &pb.Attendance{Online: [][]byte{id}}}},
		{Body: &pb.Control_RouteOffer{RouteOffer: &pb.RouteOffer{Prefixes: []string{"172.16.0.0/24", "::/0"}}}},
	} {
		seed, err := proto.Marshal(m)
		require.NoError(f, err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		simulate(t, func(w *world) {
			host, a := w.pair()
			require.NoError(w, a.control.with(host.self).conn.Send(message))
			require.NoError(w, host.control.with(a.self).conn.Send(message))
			time.Sleep(time.Second)
			assert.True(w, host.lists("a") && a.lists("host"))
		})
	})
}

// FuzzStreams writes to each kind of stream that the host serves.
func FuzzStreams(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02\x08\x16"))
	f.Add([]byte("\x07\x12\x05\x1a\x03bob"))
	f.Fuzz(func(t *testing.T, input []byte) {
		simulate(t, func(w *world) {
			host := w.machine("host", simnet.Public)
			host.cfg.DialLocal = func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
			a := w.machine("a", simnet.Home).mustJoin(host.mustHost(api.HostOptions{Direct: true}).invite(1, time.Hour))
			before := host.ledger.current()
			for _, h := range []mux.Header{joinHeader, forwardHeader, filesHeader} {
				s, err := a.open(host.self, h)
				require.NoError(w, err)
				_, _ = s.Write(input) // it may be refused half way
				_ = s.CloseWrite()
			}
			time.Sleep(time.Second)
			assert.Same(w, before, host.ledger.current())
		})
	})
}

// FuzzServerReplies has a server say anything to a member that is registered with it.
func FuzzServerReplies(f *testing.F) {
	for _, reply := range []*pb.RendezvousReply{
		{Kind: &pb.RendezvousReply_Refusal{Refusal: &pb.RendezvousRefusal{Code: pb.RendezvousRefusal_REMOVED}}},
		{Kind: &pb.RendezvousReply_Wanted{Wanted: &pb.RosterWanted{Since: []byte{0xff}}}},
	} {
		seed, err := proto.Marshal(reply)
		require.NoError(f, err)
		f.Add(seed, []byte{0x0a, 0})
	}
	f.Fuzz(func(t *testing.T, encoded, behind []byte) {
		reply := new(pb.RendezvousReply)
		if len(encoded)+len(behind) > 8<<10 || proto.Unmarshal(encoded, reply) != nil { // more would wait for a reader
			return
		}
		simulate(t, func(w *world) {
			liar := w.liar()
			host := w.machine("host", simnet.Home).mustHost(api.HostOptions{Rendezvous: []string{liar.locator}})
			time.Sleep(time.Second)
			before := host.ledger.current()
			liar.say(host, reply, behind)
			assert.Same(w, before, host.ledger.current())
			assert.False(w, host.outdated())
		})
	})
}
