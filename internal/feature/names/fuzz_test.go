package names

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/dns"
	"tunneld/internal/testing/rig"
	"tunneld/mux"
)

// FuzzLookups shows that an exit node answers exactly the queries that it can read,
// and only for those who may use it.
func FuzzLookups(f *testing.F) {
	session := rig.New(f)
	exit, user, other := session.Host, session.Join("user"), session.Join("other")
	s := &Service{Config: Config{Roster: exit.Roster, Exit: new(task.Watched[identity.ID]), IsExitFor: func(id identity.ID) bool { return id == user.ID }, Tasks: exit.Tasks}}
	s.local = func(_ context.Context, query *dns.Msg) (*dns.Msg, error) { return new(dns.Msg).SetReply(query), nil }
	exit.Mux.Handle(lookupHeader, s.serveLookup)
	seed, err := new(dns.Msg).SetQuestion("example.org.", 1).Pack()
	require.NoError(f, err)
	f.Add(seed, true)
	f.Add(seed, false)
	f.Fuzz(func(t *testing.T, input []byte, allowed bool) {
		if !allowed {
			_, err := other.Ask(exit, lookupHeader, input)
			require.Equal(t, mux.CodeDenied, rig.Code(err))
			return
		}
		output, _ := user.Ask(exit, lookupHeader, input)
		var query, reply dns.Msg
		if query.Unpack(input[:min(len(input), math.MaxUint16)]) != nil {
			require.Empty(t, output)
			return
		}
		require.NoError(t, reply.Unpack(output))
		require.True(t, reply.Response)
		require.Equal(t, query.Id, reply.Id)
	})
}
