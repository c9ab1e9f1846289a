package roster

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

var churnRounds = flag.Int("churn", 2000, "joins and leaves in each case of TestChurnLeavesTheRosterSmall")

func TestChurnLeavesTheRosterSmall(t *testing.T) {
	for _, role := range []Role{RoleFull, RoleAdmit} {
		for _, oneInvite := range []bool{true, false} {
			for _, ephemeral := range []bool{true, false} {
				t.Run(fmt.Sprintf("full=%t,oneInvite=%t,ephemeral=%t", role == RoleFull, oneInvite, ephemeral), func(t *testing.T) {
					churn(t, role, oneInvite, ephemeral)
				})
			}
		}
	}
}

func churn(t *testing.T, role Role, oneInvite, ephemeral bool) {
	crew := newCrew(t, "10.200.0.0/16", role, RoleNone)
	founder, follower := crew[0], crew[2]
	for founder.Len() < 100 {
		founder.admit(fmt.Sprint("member", founder.Len()))
	}
	terms := Invite{Uses: *churnRounds + 1, Ephemeral: ephemeral, Tags: []string{"ci"}}
	invite := founder.invite(terms)
	follower.follow(founder)
	early := follower.copy()

	// The admins share one roster, which spares each checking the other's signatures.
	admitter, remover := crew[1].key, crew[1].key
	if role == RoleAdmit && !ephemeral {
		remover = hostKey
	}
	var (
		runners []identity.ID
		letters []Update
		largest int
	)
	for round := range *churnRounds {
		at, name := now.Add(time.Duration(round)*time.Second), "runner"
		if !oneInvite {
			invite = keyOf("invite", round)
			terms.Key, terms.Uses = invite.ID(), 1
			founder.do(founder.AddInvite(hostKey, terms, at))
		}
		if !ephemeral {
			name = fmt.Sprint("runner-", round)
		}
		r, m, err := founder.AdmitJoiner(admitter, (&node{founder.Roster, admitter, t}).joiner(newID(), name, invite), at)
		founder.do(r, err)
		require.Equal(t, name, m.Name)
		runners = append(runners, m.ID)
		if round%500 == 0 {
			letters = append(letters, whole(r))
		}
		founder.do(founder.Remove(remover, m.ID, ReasonLeft, at))
		largest = max(largest, founder.team.size())

		if round%20 == 0 || round == *churnRounds-1 {
			p, err := founder.Since(follower.Head()).parcel()
			require.NoError(t, err)
			for _, entry := range p.entries {
				require.Empty(t, chainRecordOf(t, entry).Set, "a follower is sent a set")
			}
			follower.do(follower.take(session, p))
			require.NoError(t, follower.Refused())
		}
	}
	t.Logf("after %d rounds: %d bytes, and at most %d", *churnRounds, len(whole(founder.Roster)), largest)
	assert.Less(t, largest+len(founder.Since(Head{marks: founder.head.marks})), 1<<20)

	early.follow(founder)
	for _, letter := range letters[max(0, len(letters)-4):] {
		assert.NoError(t, follower.receive(letter))
	}
	assert.NoError(t, follower.receive(letters[0]))
	for _, n := range []*node{early, follower} {
		requireSame(t, founder.Roster, n.Roster)
	}
	follower.reopen()
	assert.Equal(t, 100, follower.Len())
	for _, id := range runners {
		require.False(t, follower.Has(id))
	}
}
