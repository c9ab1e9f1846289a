package roster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func (n *node) addsDevice(invite identity.Key) Member {
	key := [32]byte(newID())
	j := n.joiner(GuestID(key), "phone", invite)
	j.Person, j.Device = sam, &key
	r, m, err := n.AdmitJoiner(n.key, j, now)
	n.do(r, err)
	return m
}

func (n *node) vouchedDevice(invite identity.Key, gateway identity.ID) Member {
	key := [32]byte(newID())
	j := n.joiner(GuestID(key), "", invite)
	return Member{
		ID: j.ID, Name: "forged", Joined: now, offset: 50, Person: sam,
		Guest: &Guest{key, gateway}, joining: &joining{j.Invite, 1, j.Voucher, j.Position},
	}
}

func TestAnyAdminAddsRenewsAndRemovesADevice(t *testing.T) {
	for _, role := range []Role{RoleFull, RoleAdmit} {
		founder, door := twoOf(t, role)
		invite := founder.invite(Invite{SignIn: true, Uses: 9})
		door.follow(founder)
		m := door.addsDevice(invite)
		founder.follow(door)
		require.Len(t, founder.Devices(door.id(), sam.Subject), 1)
		assert.Empty(t, founder.Devices(door.id(), sam.Subject+"0"))
		assert.ErrorContains(t, founder.WhyInactive(m.ID, sam.Expires), "self-service page")

		renewed := sam
		renewed.Expires = sam.Expires.AddDate(0, 0, 1)
		door.do(door.SetPerson(door.key, m.ID, renewed, now))
		founder.follow(door)
		assert.True(t, founder.Active(m.ID, sam.Expires))

		door.remove(m.ID)
		assert.Equal(t, "phone", door.addsDevice(invite).Name, "the name is free again")
		founder.follow(door)
		assert.True(t, founder.Removed(m.ID))
		founder.revoke(door)
		founder.reopen()
		assert.True(t, founder.Removed(m.ID), "a lost phone came back with its gateway's demotion")
	}
}

func TestAnAdmitOnlyKeyHasPowerOverItsOwnDevicesAlone(t *testing.T) {
	founder, door := twoOf(t, RoleAdmit)
	signIn, plain := founder.invite(Invite{SignIn: true, Uses: 9}), founder.invite(Invite{Tags: []string{"ci"}})
	others := founder.addsDevice(signIn)
	r, byHand, err := founder.AddGuest(founder.key, "printer", Guest{Key: newID(), Gateway: door.id()}, now)
	founder.do(r, err)
	door.follow(founder)

	elsewhere, otherKey := door.vouchedDevice(signIn, founder.id()), door.vouchedDevice(signIn, door.id())
	otherKey.Guest.Key = others.Guest.Key
	for _, m := range []Member{elsewhere, otherKey} {
		assert.ErrorIs(t, founder.copy().receive(door.entry(m.encode())), ErrAdmitOnly)
	}

	unsigned := door.vouchedDevice(plain, door.id())
	door.forge(unsigned.encode())
	for _, m := range []Member{others, byHand} {
		_, err := door.Remove(door.key, m.ID, ReasonRemoved, now)
		require.ErrorIs(t, err, ErrAdmitOnly)
		door.forge(Removal{ID: m.ID, Name: m.Name, Ephemeral: true}.encode())
	}
	founder.follow(door)
	check := func() {
		assert.False(t, founder.Has(unsigned.ID))
		assert.True(t, founder.Has(others.ID) && founder.Has(byHand.ID))
	}
	check()
	founder.revoke(door)
	check()
}
