//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func joinWith(l *lab.Lab, admin *lab.Node, name string, flags ...string) *lab.Node {
	n := l.Host(name, lab.Home).Boot()
	n.Up(admin.Invite(flags...))
	return n
}

func awaitInactive(l *lab.Lab, n, other *lab.Node, want api.Inactivity) {
	l.Await(fmt.Sprintf("%s to see %s as %q", n.Name, other.Name, want), func() bool {
		for _, m := range lab.JSON[api.Members](n.Host, "members").Members {
			if m.Name == other.Name {
				return m.Inactive == want
			}
		}
		return false
	})
}

func TestAccessEndsWithNoAdminOnAndComesBack(t *testing.T) {
	l := newLab(t)
	session, _, _ := behindServer(l)
	admin, a := session.Host, session.Join(l.Host("a", lab.Home))
	visitor := joinWith(l, admin, "visitor", "--lasts", "2w", "--user", "Sam@Example.com")
	assert.WithinDuration(t, time.Now().Add(14*24*time.Hour), visitor.Self.Ends, time.Minute)
	assert.Regexp(t, `sam@example.com +14 days`, admin.Tunneld("invite", "list").Must())
	assert.Regexp(t, `visitor .* sam@example.com +until 2`, admin.Tunneld("members").Must())
	a.ServeEcho(echoPort)
	visitor.ServeEcho(echoPort)
	visitor.AwaitPing(a.Self.IPv4)
	flow, err := visitor.Dial(netip.AddrPortFrom(a.Self.IPv4, echoPort))
	require.NoError(t, err)
	defer flow.Close()
	var streams []io.Reader
	for from, to := range map[*lab.Node]*lab.Node{a: visitor, visitor: a} {
		awaitLog(from.Tunneld("forward", "8080", fmt.Sprint(to.Name, ":", echoPort)).Start(), "127.0.0.1:8080")
		conn, err := from.Dial(netip.MustParseAddrPort("127.0.0.1:8080"))
		require.NoError(t, err)
		defer conn.Close()
		_, err = lab.Echo(conn, []byte("open"))
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		streams = append(streams, conn)
	}

	ends := lab.JSON[api.Listing](admin.Host, "members", "expire", "visitor", "6s").Ends
	l.Await("both to hear of the date", func() bool { return a.Peer(visitor).Ends.Equal(ends) && visitor.Status().Self.Ends.Equal(ends) })
	admin.Daemon.Stop()
	for _, stream := range streams {
		_, err := io.ReadAll(stream)
		assert.ErrorContains(t, err, "reset")
		assert.False(t, time.Now().Before(ends), "a stream ended early")
	}
	assert.False(t, a.Ping(visitor.Self.IPv4))
	assert.False(t, visitor.Ping(a.Self.IPv6))
	require.NoError(t, flow.SetDeadline(time.Now().Add(time.Second)))
	fmt.Fprint(flow, "too late")
	_, err = flow.Read(make([]byte, 1))
	assert.Error(t, err, "an open flow")
	randomFile(t, filepath.Join(visitor.Dir, "file"), 1)
	for _, command := range []*lab.Command{
		a.Tunneld("nc", "visitor", "7000"), visitor.Tunneld("nc", "a", "7000"), visitor.Tunneld("send", "file", "a"), a.Tunneld("ping", "visitor", "-c", "1"),
	} {
		result := command.Try()
		assert.Equal(t, 1, result.Status, "%s", command)
		assert.Contains(t, result.Stdout+result.Stderr, "the access of visitor has ended", "%s", command)
	}
	assert.Regexp(t, `visitor +\S+ +access ended`, a.Tunneld("status").Must())
	assert.Contains(t, a.Tunneld("policy", "explain", "visitor", "a", "icmp").Try().Stdout, "the access of visitor has ended")
	visitor.Restart()
	assert.Contains(t, examine(t, visitor.Host, 1)[api.TopicAccess].Fix, "members expire visitor")

	admin.Restart()
	l.Await("the admin to sign the lapse", func() bool { return strings.Contains(admin.Tunneld("log").Must(), "lapsed") })
	assert.False(t, visitor.Ping(admin.Self.IPv4))
	assertRefused(t, admin.Tunneld("admins", "add", "visitor"), "access of visitor has ended")
	admin.Tunneld("members", "expire", "visitor", "3d").Must()
	a.AwaitPing(visitor.Self.IPv4)
	visitor.AwaitPing(admin.Self.IPv4)
	awaitNotice(l, visitor, "access ends on")
	assertRefused(t, admin.Tunneld("admins", "add", "visitor"), "has an end date")
	assertRefused(t, admin.Tunneld("members", "expire", "first", "1d"), "is an admin")
}

func TestAHeldJoinerWaitsForApproval(t *testing.T) {
	for name, flags := range map[string][]string{"with a server": nil, "with none": {"--direct"}} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			session := hostOnServer(l, flags...)
			admin, a, held := session.Host, session.Join(l.Host("a", lab.Public)), l.Host("held", lab.Home).Boot()
			assert.Contains(t, held.Tunneld("up", admin.Invite("--approve")).Must(), "waits for approval")
			held.Up()
			awaitNotice(l, admin, "Waiting for approval: held (ID "+held.Self.ID.Short())
			awaitInactive(l, a, held, api.InactivePending)
			assert.Empty(t, a.Status().Notices)
			assert.False(t, held.Ping(admin.Self.IPv4))
			assert.False(t, held.Ping(a.Self.IPv4))
			assertRefused(t, held.Tunneld("members", "approve", "held"), "on server")
			assert.Contains(t, admin.Tunneld("members", "expire", "held", "never").Must(), "waits for approval")

			assert.Contains(t, admin.Tunneld("members", "approve", "held").Must(), "held has access")
			held.AwaitPing(a.Self.IPv4)
			assert.Empty(t, append(held.Status().Notices, admin.Status().Notices...))

			admin.Tunneld("members", "expire", "held", "now").Must()
			assert.False(t, held.Ping(admin.Self.IPv4))
			awaitNotice(l, held, "access ended")
			admin.Tunneld("members", "expire", "held", "never").Must()
			held.AwaitPing(a.Self.IPv4)
			assert.True(t, lab.JSON[api.Departure](joinWith(l, admin, "bored", "--approve").Host, "leave").HostTold)
		})
	}
}

func TestALeaverLosesEveryMachineAtOnce(t *testing.T) {
	const sam = "sam@example.com"
	l := newLab(t)
	session := hostOnServer(l)
	admin, web := session.Host, session.Join(l.Host("web", lab.Home))
	assertRefused(t, admin.Tunneld("invite", "--user", "two words"), "cannot name a user")
	assertRefused(t, admin.Tunneld("guest", "add", "web", "--user", sam), "web")
	assertRefused(t, admin.Tunneld("users", "allow", sam), "not kept out")
	admin.Tunneld("members", "expire", "web", "never").Must()
	assert.Equal(t, 1, lab.JSON[api.Level](admin.Host, "level").Level)
	assert.NotRegexp(t, "USER|ACCESS|LASTS", admin.Tunneld("members").Must()+admin.Tunneld("invite", "list").Must())

	phone := addPhone(t, l, admin, "phone", "--user", sam)
	laptop, desk := joinWith(l, admin, "laptop", "--user", sam, "--tag", "dev"), joinWith(l, admin, "desk", "--user", sam)
	spare := admin.Invite("--user", sam)
	for _, n := range []*lab.Node{phone.Node, laptop, desk} {
		n.AwaitPing(web.Self.IPv4)
	}
	for _, address := range []string{laptop.Self.IPv4.String(), fmt.Sprintf("[%s]:4000", laptop.Self.IPv6)} {
		var who api.Identity
		require.NoError(t, json.Unmarshal([]byte(web.Tunneld("whois", address, "--json").AsNobody().Must()), &who))
		assert.Equal(t, []any{"laptop", sam, []string{"dev"}}, []any{who.Name, who.User, who.Tags})
	}
	assert.Regexp(t, `(?s)sam@example.com +desk.*laptop.*phone`, web.Tunneld("users").Must())

	admin.Tunneld("admins", "add", "desk").Must()
	awaitAdmin(l, desk)
	assertRefused(t, admin.Tunneld("users", "remove", sam), "nobody was removed.*admins remove desk")
	assertRefused(t, desk.Tunneld("users", "remove", sam), "this machine belongs to")
	admin.Tunneld("admins", "remove", "desk").Must()
	removed := lab.JSON[api.RemovedUser](admin.Host, "users", "remove", " SAM@example.com")
	assert.Len(t, removed.Members, 3)
	assert.Len(t, removed.Invites, 1)
	l.Await("web to hear of it", func() bool { return len(web.Status().Peers) == 1 })
	assert.False(t, phone.Ping(web.Self.IPv4))
	l.Await("the laptop to know", func() bool { return laptop.Status().State == api.StateRemoved })
	assertRefused(t, web.Tunneld("whois", laptop.Self.IPv4.String()), "no member has")
	assertRefused(t, laptop.Tunneld("up", spare), "revoked")
	assertRefused(t, admin.Tunneld("invite", "--user", sam), "users allow")
	assert.Contains(t, web.Tunneld("users").Must(), "Kept out: "+sam)

	admin.Tunneld("users", "allow", sam).Must()
	laptop.Up(admin.Invite("--user", sam))
	laptop.AwaitPing(web.Self.IPv4)
}

func TestALapsedRouterCarriesNothing(t *testing.T) {
	o := newOffice(t)
	admin, spare, site := o.session.Host, o.newGate("spare", 3), o.Host("site", lab.Public)
	o.route(o.gate, o.a, officeLAN)
	o.route(spare, o.a, officeLAN)
	o.useExit(o.a)
	listener := o.printer.Listen(80)
	assert.Equal(t, "192.168.50.2", seenFrom(t, o.a.Host, listener, officeAddr).String())
	o.a.AwaitPing(site.Addr)

	admin.Tunneld("members", "expire", "gate", "now").Must()
	awaitInactive(o.Lab, o.a, o.gate, api.InactiveEnded)
	o.a.AwaitPing(officeAddr)
	assert.Equal(t, "192.168.50.3", seenFrom(t, o.a.Host, listener, officeAddr).String())
	assert.Equal(t, "gate has no access, so it goes by spare", routeVia(o.a, officeLAN, o.gate).Reason)
	assertBlocked(t, o.a, site, "with a lapsed exit")
	assert.Contains(t, o.a.Status().ExitNode.Problem, "access of gate has ended")

	admin.Tunneld("members", "expire", "gate", "never").Must()
	o.a.AwaitPing(site.Addr)
}

func TestAGuestLapsesByItselfOrWithItsGateway(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	admin, edge := session.Host, session.Join(l.Host("edge", lab.Public))
	phone := addPhone(t, l, admin, "phone", "--via", "edge")
	for name, why := range map[string]api.Inactivity{"phone": api.InactiveEnded, "edge": api.InactiveGateway} {
		phone.AwaitPing(admin.Self.IPv4)
		admin.Tunneld("members", "expire", name, "now").Must()
		assert.False(t, phone.Ping(admin.Self.IPv4), name)
		awaitInactive(l, edge, phone.Node, why)
		assert.False(t, phone.Ping(edge.Self.IPv4), name)
		admin.Tunneld("members", "expire", name, "never").Must()
	}
	phone.AwaitPing(admin.Self.IPv4)
}
