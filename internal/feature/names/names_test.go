package names

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/dns"
	"tunneld/internal/testing/rig"
)

func TestOneMemberCannotTakeAnExitNodesLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		exit, a, b := session.Host, session.Join("a"), session.Join("b")
		var waiting atomic.Int64
		answer := make(chan struct{})
		defer close(answer)
		s := &Service{Config: Config{Roster: exit.Roster, Exit: new(task.Watched[identity.ID]), IsExitFor: func(identity.ID) bool { return true }, Tasks: exit.Tasks}}
		s.local = func(_ context.Context, query *dns.Msg) (*dns.Msg, error) {
			waiting.Add(1)
			<-answer
			return new(dns.Msg).SetReply(query), nil
		}
		exit.Mux.Handle(lookupHeader, s.serveLookup)
		ask := func(m *rig.Member) {
			if s, err := m.Mux.Open(t.Context(), exit.ID, lookupHeader); err == nil {
				_ = writeLookup(s, new(dns.Msg).SetQuestion("example.org.", 1)) // it may be refused already
			}
		}
		for range maxLookups + 10 {
			ask(a)
		}
		ask(b)
		time.Sleep(time.Second)
		assert.EqualValues(t, maxLookups+1, waiting.Load())
	})
}
