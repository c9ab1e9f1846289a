//go:build linux

package e2e

import (
	"bufio"
	"net/http"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/idp"
	"tunneld/internal/testing/lab"
)

const ann, bob = "ann@example.com", "bob@example.com"

// A company is a session whose people sign in at zitadel/oidc's provider.
type company struct {
	*testing.T
	provider *idp.Server
	host     *lab.Node
	set      []string // the command, but for --allow
	invite   string
}

func newCompany(t *testing.T, l *lab.Lab) *company {
	at, server := l.Host("provider", lab.Public), l.Host("server", lab.Public)
	c := &company{T: t, provider: idp.Zitadel(t, idp.Options{
		Listener: at.Listen(443), Addr: at.Addr, Redirects: []string{"http://127.0.0.1:6110/callback"}, ClientSecret: "hush",
	})}
	c.provider.SetPerson(ann, "eng")
	c.provider.SetPerson(bob)
	server.Env = append(server.Env, "SSL_CERT_FILE="+c.provider.CertFile)
	c.host = server.Boot().HostSession().Host
	c.set = []string{"sso", "set", "--issuer", c.provider.Issuer, "--client-id", idp.ClientID}
	c.host.Tunneld(append(c.set, "--allow", ann, "--client-secret-file", "-")...).Input("hush\n").Must()
	c.invite = lab.JSON[api.SSO](c.host.Host, "sso").Invite
	return c
}

// signIn runs a command, plays the person at its link, and returns its status and output.
func (c *company) signIn(n *lab.Node, user string, args ...string) (int, string) {
	link, command := regexp.MustCompile(`https://\S+\n`), n.Tunneld(args...).Start()
	command.Await("a link", func() bool { return link.MatchString(command.Log()) })
	printed := link.FindString(command.Log())
	if redirect := c.provider.SignIn(printed[:len(printed)-1], user); redirect != "" {
		assert.Equal(c, http.StatusBadRequest, c.visit(n, "http://127.0.0.1:6110/callback?state=other&code=x"))
		assert.Equal(c, http.StatusOK, c.visit(n, redirect))
	}
	return command.Wait(), command.Log()
}

func (c *company) visit(n *lab.Node, link string) (status int) {
	request, err := http.NewRequest(http.MethodGet, link, nil)
	require.NoError(c, err)
	conn, err := n.Dial(netip.MustParseAddrPort(request.Host))
	require.NoError(c, err)
	defer conn.Close()
	require.NoError(c, request.Write(conn))
	answer, err := http.ReadResponse(bufio.NewReader(conn), request)
	require.NoError(c, err)
	defer answer.Body.Close()
	return answer.StatusCode
}

func TestPeopleSignInAndLoseAccessWithTheProvider(t *testing.T) {
	l := newLab(t)
	c := newCompany(t, l)
	laptop, remote, server := l.Host("laptop", lab.Home).Boot(), l.Host("remote", lab.Home).Boot(), c.host.Self.IPv4
	laptop.Env = append(laptop.Env, "DISPLAY=:0", "SSH_CONNECTION=", "SSH_TTY=")
	remote.Env = append(remote.Env, "DISPLAY=:0", "SSH_TTY=/dev/pts/0")
	expect := func(status int, pattern string) func(int, string) {
		return func(got int, output string) {
			t.Helper()
			require.Equal(t, status, got, output)
			assert.Regexp(t, pattern, output)
		}
	}
	expect(1, bob+" is not allowed")(c.signIn(laptop, bob, "up", c.invite))
	expect(0, "Signed in as "+ann+", for 30 days")(c.signIn(laptop, ann, "up", c.invite))
	laptop.AwaitPing(server)
	address := laptop.Status().Self.IPv4

	assert.Equal(t, c.invite, lab.JSON[api.SSO](c.host.Host, append(c.set, "--allow", "*@example.com")...).Invite)
	expect(0, "(?s)The code is .*Signed in as "+bob)(c.signIn(remote, bob, "up", c.invite))

	c.provider.SetDown(true)
	assertRefused(t, c.host.Tunneld(append(c.set, "--allow", bob)...), "nothing was changed")
	c.host.Restart()
	awaitStatusSays(l, c.host, "Nobody can sign in or be checked")
	assert.Contains(t, c.host.Tunneld("doctor", "--json").Try().Stdout, "Nobody can sign in")
	laptop.AwaitPing(server)

	c.provider.SetDown(false)
	c.provider.Disable(ann)
	c.host.Restart() // which checks at once
	remote.AwaitPing(server)
	awaitStatusSays(l, laptop, "tunneld login")
	assert.False(t, laptop.Ping(server))

	c.provider.SetPerson(ann, "eng")
	expect(1, "belongs to "+ann)(c.signIn(laptop, bob, "login"))
	expect(0, "Signed in as "+ann)(c.signIn(laptop, ann, "login"))
	c.host.AwaitPing(address)
}

func TestSignInIsSetAndEnded(t *testing.T) {
	l := newLab(t)
	c := newCompany(t, l)
	trust := []string{"sso", "trust", "--issuer", c.provider.Issuer, "--audience", "tunneld", "--tag", "ci"}
	assertRefused(t, c.host.Tunneld(trust...), "no claim")
	made, job := lab.JSON[api.NewTrust](c.host.Host, append(trust, "--claim", "repository=acme/app")...), l.Host("job", lab.Home).Boot()
	assertRefused(t, job.Tunneld("up", made.Invite), "add --token-file")
	assert.Regexp(t, made.ID+` +open .*repository=acme/app +ci`, c.host.Tunneld("sso").Must())
	pod := l.Host("pod", lab.Home)
	waiter := pod.Boot("--invite-file", putFile(t, pod, "invite", made.Invite), "--token-file", putFile(t, pod, "token", ""))
	l.Await("a word on the token's file", func() bool { return strings.Contains(waiter.Status().Waiting, "is empty") })
	putFile(t, pod, "token", "a.b.c\n")
	l.Await("the token to be judged", func() bool { return strings.Contains(waiter.Status().Waiting, "keeps trying") })
	assert.Regexp(t, "the token", waiter.Status().Waiting)
	assert.NotContains(t, waiter.Status().Waiting, "--token-file")
	c.host.Tunneld("invite", "revoke", made.ID).Must()
	assertRefused(t, job.Tunneld("up", made.Invite, "--token-file", "-").Input("a.b.c"), "revoked")

	c.host.Tunneld("invite", "revoke", c.invite).Must()
	assert.Contains(t, c.host.Tunneld("sso").Must(), "sign-in invite was revoked")
	diagnosis := c.host.Tunneld("doctor", "--json").Try().Stdout
	assert.Contains(t, diagnosis, "sign-in invite was revoked")
	assert.NotContains(t, diagnosis, made.ID, "a trust that was ended by hand is no trouble")
	fresh := lab.JSON[api.SSO](c.host.Host, append(c.set, "--allow", ann)...).Invite
	assert.NotEqual(t, c.invite, fresh)
	assert.Contains(t, c.host.Tunneld("sso", "off").Must(), "Sign-in is off")
	assertRefused(t, job.Tunneld("up", fresh), "revoked")
}

func TestReleaseCannotSignIn(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		c := newCompany(t, l)
		assertRefused(t, l.Host("joiner", lab.Home).Running(old).Boot().Tunneld("up", c.invite), "too old.*upgrade")
	})
}
