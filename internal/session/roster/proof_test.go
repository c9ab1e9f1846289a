package roster

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

// proven returns a roster whose one other member is an admin, and the same once it is not.
func proven(t testing.TB) (with, without *Roster, admin identity.ID) {
	key, now, inv := identity.NewKey(), time.Now(), Invite{Key: identity.NewKey().ID(), Uses: 1}
	admin = identity.NewKey().ID()
	ok := func(r *Roster, err error) *Roster {
		require.NoError(t, err)
		return r
	}
	r := ok(ok(Create(key, Founding{Name: "founder", Range4: netip.MustParsePrefix("10.201.0.0/16")})).AddInvite(key, inv, now))
	r, _, err := r.Admit(key, admin, "deputy", inv.Key, now)
	with = ok(ok(ok(r, err).Raise(key, now)).AddAdmin(key, admin, RoleAdmit, now))
	return with, ok(with.RemoveAdmin(key, admin, time.Time{}, now)), admin
}

func TestAnAdminProofShowsAdminsAlone(t *testing.T) {
	with, without, admin := proven(t)
	proof, session := with.AdminProof(), with.Session()
	assert.NotRegexp(t, "founder|deputy", string(proof))
	assert.NoError(t, CheckAdminProof(proof, session, with.Pins(), admin))
	assert.Error(t, CheckAdminProof(proof, session, with.Pins(), identity.NewKey().ID()), "a stranger")
	assert.Error(t, CheckAdminProof(proof, identity.SessionOf(admin), nil, admin), "another session")
	assert.Error(t, CheckAdminProof(proof, session, without.Pins(), admin), "from before the invite")
	assert.Error(t, CheckAdminProof(without.AdminProof(), session, with.Pins(), admin), "removed")
}

func FuzzAdminProof(f *testing.F) {
	r, _, _ := proven(f)
	f.Add(r.AdminProof())
	f.Add([]byte{})
	stranger := identity.NewKey().ID()
	f.Fuzz(func(t *testing.T, proof []byte) { require.Error(t, CheckAdminProof(proof, r.Session(), nil, stranger)) })
}
