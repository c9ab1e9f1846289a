package serverless

import (
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/peer/control"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/rig/online"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

// hostsFinder returns the Finder of a host that has these conversations.
func hostsFinder(t *testing.T, host *rig.Member, conversations rig.Conversations) *Finder {
	tr := online.Transport(t, host, simnet.New(1).Host("host", simnet.Public))
	return Start(Config{Roster: host.Roster, Transport: tr, Control: conversations, Tasks: host.Tasks})
}

func TestANewConversationBringsNoNewIntroductions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := rig.New(t).Host
		sought, _ := host.Deaf(identity.ID{2})
		f, introduced := hostsFinder(t, host, rig.Conversations{sought.Peer: sought}), 0
		for range 2 * seekBurst {
			asker, posted := host.Deaf(identity.ID{1})
			f.Topic(asker)(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: sought.Peer[:]}}})
			synctest.Wait()
			introduced += int(posted.Load())
		}
		assert.Equal(t, seekBurst, introduced)
		assert.Len(t, parseAddrs(slices.Repeat([]string{"192.0.2.1:1"}, 100)), maxIntroducedAddrs)
	})
}

func TestIntroducingWaitsForNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := rig.New(t).Host
		asker, _ := host.Deaf(identity.ID{1})
		sought, posted := host.Deaf(identity.ID{2})
		f := hostsFinder(t, host, rig.Conversations{sought.Peer: sought})
		for range 2 * control.MaxPosted {
			f.introduce(asker, &pb.Seek{Peer: sought.Peer[:]})
		}
		synctest.Wait()
		assert.EqualValues(t, control.MaxPosted, posted.Load())
	})
}
