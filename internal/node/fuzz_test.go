package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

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
			host := w.machine("host", simnet.Home).mustHost(store.Hosting{Rendezvous: []string{liar.locator}})
			time.Sleep(time.Second)
			before := host.Roster.Current()
			liar.say(host, reply, behind)
			assert.Same(w, before, host.Roster.Current())
			assert.False(w, host.outdated())
		})
	})
}
