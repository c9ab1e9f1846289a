package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/feature/signin"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

func (c *company) visit(at *machine, user string) (*signin.Visit, error) {
	v, err := at.SignIn.BeginVisit(c.Context(), "https://vpn.example/callback")
	require.NoError(c, err)
	link, _ := v.Link()
	_, err = v.Finish(c.Context(), c.issuer.confirm(link, user))
	return v, err
}

func (c *company) mustVisit(at *machine, user string) *signin.Visit {
	v, err := c.visit(at, user)
	require.NoError(c, err)
	return v
}

func (c *company) device(v *signin.Visit, name string) roster.Member {
	m, err := v.Add(name, guest.NewKey().Public())
	require.NoError(c, err)
	return m
}

func (c *company) active(m roster.Member) bool {
	return c.founder.Roster.Current().Active(m.ID, time.Now())
}

func TestAPersonsDevicesFollowTheProviderByOneToken(t *testing.T) {
	withCompany(t, func(c *company) {
		door := c.admin("door", roster.RoleAdmit)
		anns, bobs := c.mustVisit(door, ann), c.mustVisit(door, bob)
		first, other := c.device(anns, "first"), c.device(bobs, "other")
		time.Sleep(7 * time.Minute) // in which the token is replaced
		second := c.device(anns, "second")
		require.NoError(c, anns.Remove(first.ID))
		third := c.device(c.mustVisit(door, ann), "third")
		time.Sleep(2 * time.Hour)
		assert.True(c, c.active(second) && c.active(third) && c.active(other))
		assert.Zero(c, c.issuer.refused)
		assert.Len(c, c.founder.secrets().Grants, 2)
		assert.Empty(c, door.signInNotices())

		anns = c.mustVisit(door, ann)
		require.NoError(c, anns.Renew(third.ID))
		c.disable(ann)
		c.soon("both to end", func() bool { return !c.active(second) && !c.active(third) })
		assert.True(c, c.active(other))
		assert.ErrorContains(c, anns.Renew(third.ID), "no longer holds")

		c.issuer.do(func() { c.issuer.people[ann] = []string{"ops"} })
		require.NoError(c, c.mustVisit(door, ann).Renew(second.ID))
		c.soon("the renewal", func() bool { return c.active(second) })
		assert.False(c, c.active(third), "only what its owner renews comes back")
		time.Sleep(signInLasts)
		assert.False(c, c.active(second) || c.active(other))
	})
}

func TestDevicesAreCheckedThoughSignInsGrewLongerDuringTheVisit(t *testing.T) {
	withCompany(t, func(c *company) {
		anns := c.mustVisit(c.founder, ann)
		first := c.device(anns, "first")
		sso, _ := c.founder.Roster.Current().SSO()
		sso.Lasts *= 2
		_, err := c.founder.Authority.SetSSO(c.Context(), sso, false)
		require.NoError(c, err)
		second := c.device(anns, "second")
		c.disable(ann)
		c.soon("both to end", func() bool { return !c.active(first) && !c.active(second) })
	})
}

func TestAVisitorIsNotToldWhyTheProviderFailed(t *testing.T) {
	withCompany(t, func(c *company) {
		v, err := c.founder.SignIn.BeginVisit(c.Context(), "https://vpn.example/callback")
		require.NoError(c, err)
		c.issuer.do(func() { c.issuer.down = true })
		_, err = v.Finish(c.Context(), "any")
		assert.EqualError(c, err, "the provider cannot be reached; try again later")
	})
}

func TestAVisitActsForItsPersonAlone(t *testing.T) {
	withCompany(t, func(c *company) {
		laptop, anns, bobs := c.employee("laptop", ann), c.mustVisit(c.founder, ann), c.mustVisit(c.founder, bob)
		phone := c.device(anns, "phone")
		for _, err := range []error{bobs.Renew(phone.ID), bobs.Remove(phone.ID), anns.Remove(laptop.id()), anns.Renew(laptop.id())} {
			assert.ErrorContains(c, err, "no such device")
		}

		_, err := c.founder.Authority.RemoveUser(c.Context(), ann, false)
		require.NoError(c, err)
		assert.False(c, c.active(phone))
		_, err = anns.Add("again", guest.NewKey().Public())
		assert.ErrorContains(c, err, "you were removed")
		c.allow(ann)
		_, err = bobs.Add("late", guest.NewKey().Public())
		assert.ErrorContains(c, err, "not allowed")
		_, err = c.visit(c.founder, bob)
		assert.ErrorContains(c, err, "not allowed")
	})
}

func TestAGuestIsNotOnlineJustBecauseItsGatewayIs(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, _ := w.twoHomes(opts)
		host.mustGuest(api.GuestRequest{Name: "phone"})
		w.within(5*time.Second, "the gateway's word", func() bool {
			peers := a.Status(w.Context()).Peers
			phone, listed := status.PeerNamed(peers, "phone")
			gateway, _ := status.PeerNamed(peers, phone.Gateway)
			return listed && gateway.Online && !phone.Online
		})
	})
}
