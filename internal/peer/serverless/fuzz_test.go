package serverless

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/peer/control"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/rig/online"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

// FuzzIntroductions has a member say anything to the host, and to another member.
func FuzzIntroductions(f *testing.F) {
	s, network := rig.New(f), simnet.New(1)
	member, asking, wanted := s.Join("member"), identity.ID{1}, identity.ID{2}
	hosts := online.Transport(f, s.Host, network.Host("host", simnet.Public))
	f.Add(rig.Encode(f, &pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: wanted[:], Addrs: []string{"192.0.2.1:1", "127.0.0.1:1"}}}}))
	f.Add(rig.Encode(f, &pb.Control{Body: &pb.Control_Sighting{Sighting: &pb.Sighting{Peer: wanted[:], Addrs: []string{"[2001:db8::1]:1"}}}}))
	f.Add(rig.Encode(f, &pb.Control{Body: &pb.Control_RollCall{RollCall: &pb.RollCall{}}}))
	f.Add(rig.Encode(f, &pb.Control{Body: &pb.Control_Attendance{Attendance: &pb.Attendance{Online: [][]byte{wanted[:], {1}}}}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		m := new(pb.Control)
		if proto.Unmarshal(input, m) != nil {
			return
		}
		asker, toAsker := rig.Recorded(asking)
		sought, toSought := rig.Recorded(wanted)
		(&Finder{Config: Config{Roster: s.Host.Roster, Transport: hosts, Control: rig.Conversations{wanted: sought}}}).Topic(asker)(m)
		call := &rollCall{make(chan struct{}), map[identity.ID]bool{}}
		other := &Finder{Config: Config{Roster: member.Roster}, call: call}
		other.Topic(asker)(m)
		require.Same(t, call, other.call, "only the host says who is online")

		answers, sightings, introduced := toAsker(), toSought(), bytes.Equal(m.GetSeek().GetPeer(), wanted[:])
		require.Equal(t, introduced || m.GetRollCall() != nil, len(answers) == 1)
		require.Equal(t, introduced, len(sightings) == 1)
		for _, sent := range sightings {
			require.Equal(t, asking[:], sent.GetSighting().GetPeer())
			require.LessOrEqual(t, len(sent.GetSighting().GetAddrs()), maxIntroducedAddrs)
			for _, addr := range sent.GetSighting().GetAddrs() {
				require.True(t, netip.MustParseAddrPort(addr).Addr().IsGlobalUnicast(), addr)
			}
		}

		other.hearRollCall(&control.Conversation{Peer: s.Host.ID}, m)
		listed := slices.ContainsFunc(m.GetAttendance().GetOnline(), func(id []byte) bool { return bytes.Equal(id, wanted[:]) })
		require.Equal(t, listed, call.online[wanted])
	})
}
