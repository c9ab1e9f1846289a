package transport

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestKnocksAreBounded(t *testing.T) {
	var g admission
	for i := range 2 * maxKnocks {
		g.knock(identity.ID{byte(i)})
	}
	assert.Len(t, g.knocks, maxKnocks)
}

func TestVisitorsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		host := session.Host
		a := &admission{Roster: host.Roster, Tasks: host.Tasks, evict: func(identity.ID) {}, visitors: map[identity.ID]identity.ID{}}
		a.open.Store(true)
		issue := func() invite.Invite {
			inv := invite.New(host.ID, nil, nil)
			session.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
				return r.AddInvite(key, roster.Invite{Key: inv.Key(), Uses: 1}, time.Now())
			})
			return inv
		}
		crowd := func(inv invite.Invite) (admitted int) {
			for range maxVisitorsPerInvite + 1 {
				if id := identity.NewKey().ID(); a.admit(id, inv.Pass(id)) {
					admitted++
				}
			}
			return admitted
		}
		assert.Zero(t, crowd(invite.New(host.ID, nil, nil)))
		for range maxVisitors / maxVisitorsPerInvite {
			assert.Equal(t, maxVisitorsPerInvite, crowd(issue()))
		}
		assert.Zero(t, crowd(issue()))
		time.Sleep(VisitLife + time.Second)
		assert.Equal(t, maxVisitorsPerInvite, crowd(issue()))
	})
}
