package node

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

const (
	ann, bob    = "ann@example.com", "bob@example.com"
	signInLasts = 24 * time.Hour
	checkWithin = 15 * time.Minute
	loopback    = "http://127.0.0.1:6110/callback"
)

// A company has an outside server, a founder and a provider.
type company struct {
	*world
	issuer  *issuer
	founder *machine
	invite  invite.Invite
}

func withCompany(t *testing.T, scenario func(c *company)) {
	simulate(t, func(w *world) {
		_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		c := &company{world: w, issuer: newIssuer()}
		c.issuer.people = map[string][]string{ann: {"eng"}, bob: {}}
		c.founder = c.machine("founder").mustHost(store.Hosting{Rendezvous: []string{locator}})
		c.allow("*@example.com")
		scenario(c)
	})
}

func (c *company) machine(name string) *machine {
	m := c.world.machine(name, simnet.Public)
	m.cfg.Providers = c.issuer
	return m
}

func (c *company) allow(patterns ...string) {
	sso := roster.SSO{Issuer: issuerURL, ClientID: clientID, Allow: patterns, Lasts: signInLasts}
	require.NoError(c, c.founder.SignIn.Configure(c.Context(), sso, new(clientSecret), func() error {
		_, err := c.founder.Authority.SetSSO(c.Context(), sso, false)
		return err
	}))
	c.invite, _ = invite.OfSignIn(c.founder.Roster.Current())
}

func (c *company) admin(name string, role roster.Role) *machine {
	m := c.machine(name).mustJoin(c.founder.invite(1, time.Hour))
	c.founder.grants(m, role)
	c.within(2*time.Minute, "the client's secret", func() bool { return m.secrets().Client.Secret == clientSecret })
	return m
}

func (m *machine) secrets() store.Secrets {
	secrets, err := m.cfg.Store.Secrets()
	require.NoError(m.w, err)
	return secrets
}

// step is one of a join, or of a renewal if m is up.
func (c *company) step(m *machine, step join.SignIn) error { return c.stepUntil(c.Context(), m, step) }

func (c *company) stepUntil(ctx context.Context, m *machine, step join.SignIn) (err error) {
	if m.Node != nil {
		return m.SignIn.Login(ctx, step)
	}
	m.Node, err = JoinWith(ctx, m.cfg, c.invite, m.name, join.Credentials{SignIn: &step})
	return err
}

func (c *company) begin(m *machine, step join.SignIn) *join.Prompt {
	c.Helper()
	var prompt *join.Prompt
	require.ErrorAs(c, c.step(m, step), &prompt)
	return prompt
}

func (c *company) finish(m *machine, prompt *join.Prompt, code string) error {
	for {
		err := c.step(m, join.SignIn{Admin: prompt.Admin, Attempt: prompt.Attempt, Code: code})
		if _, waiting := errors.AsType[*join.Prompt](err); !waiting {
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func (c *company) signIn(m *machine, user string) error {
	c.Helper()
	prompt := c.begin(m, join.SignIn{Redirect: loopback})
	return c.finish(m, prompt, c.issuer.confirm(prompt.Link, user))
}

func (c *company) employee(name, user string) *machine {
	c.Helper()
	m := c.machine(name)
	require.NoError(c, c.signIn(m, user))
	return m
}

func (m *machine) person() roster.Person { return ledger.Me(m.Roster).Person }

func (m *machine) signInNotices() string { return strings.Join(m.SignIn.Notices(), "\n") }

// soon is within, for what takes minutes.
func (c *company) soon(what string, holds func() bool) {
	c.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Second) {
		require.Less(c, time.Since(start), checkWithin, what)
	}
}

func (c *company) disable(user string) { c.issuer.do(func() { delete(c.issuer.people, user) }) }

func TestASignInInviteAloneGivesNothing(t *testing.T) {
	withCompany(t, func(c *company) {
		m := c.machine("stranger")
		require.ErrorIs(c, m.tryJoin(c.invite), join.ErrSignInNeeded)
		c.issuer.do(func() { c.issuer.people["eve@example.net"] = []string{"eng"} })
		require.ErrorContains(c, c.signIn(m, "eve@example.net"), "eve@example.net is not allowed")
		require.ErrorContains(c, c.step(m, join.SignIn{Redirect: "http://example.net/"}), "loopback")
		m.requireUntouched()

		// It stays as long as it may, and is told nothing by the server or the admin.
		n := newNode(m.cfg, identity.NewKey(), nil)
		n.Roster = ledger.New(n.key, c.invite.Host, nil)
		defer n.Close()
		require.NoError(c, n.listen(c.invite.Pass(n.key.ID())))
		_, err := join.Joiner{Roster: n.Roster, Transport: n.Transport, Invite: c.invite, Software: n.cfg.Software}.Join(c.Context())
		require.ErrorIs(c, err, join.ErrSignInNeeded)
		laptop := c.employee("laptop", ann)
		assert.Empty(c, n.Transport.Servers.Locate(c.Context(), laptop.id()))
		time.Sleep(time.Minute)
		assert.Nil(c, n.Roster.Current())
	})
}

func TestASlowPersonSignsInByACode(t *testing.T) {
	withCompany(t, func(c *company) {
		m := c.machine("laptop")
		prompt := c.begin(m, join.SignIn{Redirect: loopback, NoBrowser: true})
		assert.Equal(c, "ABCD", prompt.Code)
		time.AfterFunc(8*time.Minute, func() { c.issuer.confirm(prompt.Link, ann) })
		require.NoError(c, c.finish(m, prompt, ""))
		assert.Equal(c, []any{ann, []string{"eng"}}, []any{m.person().User, m.person().Groups})
		m.reaches(c.founder, 5*time.Second)
	})
}

func TestAnAttemptThatIsLeftEnds(t *testing.T) {
	withCompany(t, func(c *company) {
		m := c.machine("laptop")
		prompt := c.begin(m, join.SignIn{NoBrowser: true})
		time.Sleep(2 * time.Minute)
		var before int
		c.issuer.do(func() { before = c.issuer.requests })
		time.Sleep(time.Minute)
		c.issuer.do(func() { assert.Equal(c, before, c.issuer.requests) })
		require.ErrorContains(c, c.finish(m, prompt, ""), "took too long")

		c.issuer.do(func() { c.issuer.noDevice = true })
		time.Sleep(checkWithin)
		assert.Empty(c, c.begin(m, join.SignIn{Redirect: loopback, NoBrowser: true}).Code, "the other flow is taken")
	})
}

func TestAnInterruptedSignInCanBeBegunAgain(t *testing.T) {
	withCompany(t, func(c *company) {
		m := c.machine("laptop")
		for range 2 { // a join, and a renewal
			prompt := c.begin(m, join.SignIn{NoBrowser: true})
			ctx, cancel := context.WithTimeout(c.Context(), 2*time.Second)
			require.Error(c, c.stepUntil(ctx, m, join.SignIn{Admin: prompt.Admin, Attempt: prompt.Attempt}))
			cancel()
			time.Sleep(time.Second)
			require.NoError(c, c.signIn(m, ann))
		}
	})
}

func TestASignInIsGoodForOneMachine(t *testing.T) {
	withCompany(t, func(c *company) {
		laptop, other := c.machine("laptop"), c.machine("other")
		prompt := c.begin(laptop, join.SignIn{Redirect: loopback})
		require.ErrorContains(c, c.finish(other, prompt, c.issuer.confirm(prompt.Link, ann)), "another machine")
		own := c.begin(other, join.SignIn{Redirect: loopback})
		require.ErrorContains(c, c.finish(other, own, c.issuer.confirm(prompt.Link, ann)), "nonce")
		require.NoError(c, c.finish(laptop, prompt, c.issuer.confirm(prompt.Link, ann)))
	})
}

func TestLoginRenewsALapsedSignInForItsOwnerAlone(t *testing.T) {
	withCompany(t, func(c *company) {
		m := c.employee("laptop", ann)
		address := m.addr()
		m.down()
		c.founder.down()
		time.Sleep(signInLasts)
		m.resume()
		require.ErrorContains(c, c.step(m, join.SignIn{Redirect: loopback}), "no admin answers")
		c.founder.resume()
		time.Sleep(5 * time.Second)
		assert.False(c, m.delivers(c.founder, time.Second))
		require.ErrorContains(c, c.signIn(m, bob), "belongs to "+ann)
		require.NoError(c, c.signIn(m, ann))
		assert.WithinDuration(c, time.Now().Add(signInLasts), m.person().Expires, 5*time.Second)
		assert.Equal(c, address, m.addr())
		m.reaches(c.founder, 5*time.Second)
		require.ErrorContains(c, c.step(c.founder, join.SignIn{}), "did not join by signing in")

		c.founder.grants(m, roster.RoleAdmit)
		c.soon("the secret", func() bool { return m.secrets().Client.Secret != "" })
		c.founder.down()
		require.NoError(c, c.signIn(m, ann), "an admin serves its own")
	})
}

func TestLoginPassesOverAdminsThatHaveJustDied(t *testing.T) {
	withCompany(t, func(c *company) {
		second, m := c.admin("second", roster.RoleAdmit), c.employee("laptop", ann)
		admins := map[identity.ID]*machine{c.founder.id(): c.founder, second.id(): second}
		for range admins {
			admins[c.begin(m, join.SignIn{Redirect: loopback}).Admin].crash()
		}
		require.ErrorContains(c, c.step(m, join.SignIn{Redirect: loopback}), "the admin stopped answering")
	})
}

func TestLoginCannotShedAMachinesUser(t *testing.T) {
	withCompany(t, func(c *company) {
		c.allow("sso:eng")
		m := c.employee("laptop", ann)
		c.issuer.do(func() { c.issuer.unverified = true })
		require.NoError(c, c.signIn(m, ann))
		assert.Equal(c, ann, m.person().User)
	})
}

func TestTheRosterFollowsTheProvider(t *testing.T) {
	withCompany(t, func(c *company) {
		laptop, desk := c.employee("laptop", ann), c.employee("desk", bob)
		c.issuer.do(func() { c.issuer.down = true })
		time.Sleep(2 * checkWithin)
		assert.Regexp(c, `(?s)Nobody can sign in or be checked.*laptop, desk has not been checked`, c.founder.signInNotices())
		laptop.reaches(desk, 5*time.Second)

		c.issuer.do(func() { c.issuer.down, c.issuer.people[ann] = false, []string{"ops"} })
		c.soon("new groups", func() bool { return fmt.Sprint(laptop.person().Groups) == "[ops]" })
		c.disable(bob)
		c.soon("a leaver's end", func() bool { return desk.person().Ended })
		assert.False(c, desk.delivers(laptop, time.Second))
		assert.Empty(c, c.founder.signInNotices())

		before := c.invite.Key()
		c.allow("sso:ops")
		assert.Equal(c, before, c.invite.Key())
		time.Sleep(checkWithin)
		assert.False(c, laptop.person().Ended)
		c.issuer.do(func() { c.issuer.people[ann] = []string{} })
		c.soon("the end of one who left the group", func() bool { return laptop.person().Ended })
	})
}

func TestASignInWithNoRefreshTokenIsReported(t *testing.T) {
	withCompany(t, func(c *company) {
		c.issuer.do(func() { c.issuer.noRefresh = true })
		m := c.employee("laptop", ann)
		assert.Contains(c, c.founder.signInNotices(), "no refresh token for the sign-in of laptop")
		c.allow(bob)
		c.within(5*time.Second, "its end", func() bool { return m.person().Ended })
	})
}

func TestAdminsCheckOneAtATime(t *testing.T) {
	withCompany(t, func(c *company) {
		second, vps := c.admin("second", roster.RoleFull), c.admin("vps", roster.RoleAdmit)
		laptop, desk := c.employee("laptop", ann), c.employee("desk", bob)
		for _, admin := range []*machine{c.founder, second, vps} {
			time.Sleep(checkWithin)
			admin.down()
			time.Sleep(checkWithin)
			admin.resume()
		}
		time.Sleep(time.Minute)
		c.founder.crash()
		second.crash()
		c.issuer.do(func() { assert.Zero(c, c.issuer.refused) })
		c.disable(bob)
		c.soon("a leaver's end", func() bool { return desk.person().Ended })
		assert.False(c, laptop.person().Ended)
		assert.Equal(c, ann, c.employee("tablet", ann).person().User, "an admit-only admin serves sign-ins")
	})
}

func TestAnAdminTakesOverANewSignIn(t *testing.T) {
	withCompany(t, func(c *company) {
		admins := []*machine{c.founder, c.admin("second", roster.RoleFull)}
		laptop := c.employee("laptop", ann)
		time.Sleep(time.Second)
		if admins[0].id() != admins[0].secrets().Grants[0].By {
			admins[0] = admins[1]
		}
		admins[0].crash()
		c.disable(ann)
		c.soon("a leaver's end", func() bool { return laptop.person().Ended })
	})
}

func TestAForbiddenGroupIsWithheld(t *testing.T) {
	withCompany(t, func(c *company) {
		laptop := c.employee("laptop", ann)
		const policy = "[[allow]]\nfrom = ['sso:ops']\nto = ['founder']\nports = ['tcp:22']\n" +
			"[[test]]\nfrom = 'laptop'\nto = 'founder'\nport = 'tcp:22'\nexpect = 'deny'\nalways = true\n"
		c.founder.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.SetPolicy(key, policy, []string{"laptop", "founder"}, time.Now())
		})
		c.issuer.do(func() { c.issuer.people[ann] = []string{"ops", "sales"} })
		c.soon("the other group", func() bool { return fmt.Sprint(laptop.person().Groups) == "[sales]" })
		assert.Contains(c, c.founder.signInNotices(), "ops for laptop")
	})
}

func TestAnAdminWithStaleTokensTakesNothingAway(t *testing.T) {
	withCompany(t, func(c *company) {
		second := c.admin("second", roster.RoleFull)
		laptop := c.employee("laptop", ann)
		time.Sleep(time.Minute)
		second.down()
		time.Sleep(checkWithin)
		c.founder.down()
		second.resume()
		time.Sleep(checkWithin)
		assert.Contains(c, second.signInNotices(), "an admin which is off")
		c.founder.resume()
		time.Sleep(checkWithin)
		assert.False(c, laptop.person().Ended)
		assert.Empty(c, second.signInNotices())
	})
}

func TestSecretsStayWithAdmins(t *testing.T) {
	withCompany(t, func(c *company) {
		second := c.admin("second", roster.RoleFull)
		laptop := c.employee("laptop", ann)
		c.soon("the token", func() bool { return len(second.secrets().Grants) == 1 })
		assert.Zero(c, laptop.secrets())
		assert.NotRegexp(c, clientSecret+"|grant-", string(laptop.Roster.Current().Since(roster.Head{})))

		backup, err := c.founder.cfg.Store.Backup()
		require.NoError(c, err)
		file, err := backup.Encode()
		require.NoError(c, err)
		backup, err = store.ParseBackup(file)
		require.NoError(c, err)
		heir := c.machine("heir")
		require.NoError(c, heir.cfg.Store.Restore(backup, time.Now()))
		assert.Equal(c, c.founder.secrets(), heir.secrets())

		forgets := func(m *machine) {
			c.soon(m.name+" forgets", func() bool { return m.secrets().Client.Secret == "" && m.secrets().Grants == nil })
		}
		c.founder.revokes("second", time.Time{})
		forgets(second)
		require.NoError(c, c.founder.Authority.EndSSO())
		forgets(c.founder)
		require.ErrorIs(c, c.machine("late").tryJoin(c.invite), roster.ErrInviteRevoked)
	})
}

func TestATokenAdmitsOnce(t *testing.T) {
	withCompany(t, func(c *company) {
		second := c.admin("second", roster.RoleFull)
		trust := roster.Trust{Issuer: issuerURL, Audience: clientID, Claims: map[string]string{"repository": "acme/app"}}
		issued, err := second.Authority.Trust(c.Context(), trust, []string{"ci"}, false)
		require.NoError(c, err)
		c.agree(5*time.Second, c.founder, second)
		try := func(m *machine, inv invite.Invite, token string) (err error) {
			m.Node, err = JoinWith(c.Context(), m.cfg, inv, m.name, join.Credentials{Token: token})
			return err
		}
		job, other, good := c.machine("job"), c.machine("other"), c.issuer.token(object{"repository": "acme/app", "padding": strings.Repeat("x", 40<<10)})
		require.NoError(c, try(job, issued.Secret, good))
		assert.True(c, ledger.Me(job.Roster).Ephemeral)
		assert.Equal(c, []string{"ci"}, ledger.Me(job.Roster).Tags)
		c.agree(5*time.Second, c.founder, second)
		for token, why := range map[string]string{
			good: "admitted a machine already",
			"":   "add --token-file",
			"x":  "not a signed",
			c.issuer.token(object{"repository": "acme/other"}):                     `"acme/other", not "acme/app"`,
			c.issuer.token(object{"repository": "acme/app", "aud": "other"}):       "wrong audience",
			c.issuer.token(object{"repository": "acme/app", "iss": "https://x.y"}): "wrong issuer",
			c.issuer.token(object{"repository": "acme/app", "exp": 1}):             "expired",
			newIssuer().token(object{"repository": "acme/app"}):                    "signature",
		} {
			assert.ErrorContains(c, try(other, issued.Secret, token), why)
			time.Sleep(time.Second)
		}
		require.ErrorContains(c, try(other, c.invite, good), "takes no token")

		c.founder.revokes("second", time.Time{})
		assert.Contains(c, fmt.Sprint(c.founder.SignIn.Check(c.Context())), "The trust "+issued.ID())
	})
}
