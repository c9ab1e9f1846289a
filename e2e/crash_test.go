//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

var (
	kills    = flag.Int("kills", 14, "how many times TestKillAtAnyMoment kills a daemon")
	killSeed = flag.Uint64("kill-seed", 1, "seeds the order and the moments of those kills")
)

// call uses n's API. Unlike the command line it takes no time to start, and never
// starts a daemon in place of a dead one.
func call[Req, Resp any](t *testing.T, n *lab.Node, route api.Route[Req, Resp], req Req) (Resp, error) {
	return route.Call(t.Context(), api.Client{Socket: fmt.Sprintf("/proc/%d/root/run/tunneld/tunneld.sock", n.Daemon.PID())}, req)
}

func mustCall[Req, Resp any](t *testing.T, n *lab.Node, route api.Route[Req, Resp], req Req) Resp {
	t.Helper()
	resp, err := call(t, n, route, req)
	require.NoError(t, err)
	return resp
}

// joinerWait is how long a host stays dead if a joiner is waiting for it.
const joinerWait = 500 * time.Millisecond

// A crashTest interrupts one change after another, and keeps a record of all
// that was acknowledged.
type crashTest struct {
	*testing.T
	lab            *lab.Lab
	host, a, spare *lab.Node // spare is in no session between changes
	invite         string
	random         *rand.Rand

	window       map[string]time.Duration // by kind of change
	acknowledged int

	members map[string]bool
	invites []string
	policy  string
}

// interrupt kills victim at a random moment of change, and starts it again. The
// window for that moment settles where half of the changes finish in time.
func (c *crashTest) interrupt(kind string, victim *lab.Node, change func() error) (acknowledged bool) {
	window := max(c.window[kind], time.Millisecond)
	outcome := make(chan error)
	go func() { outcome <- change() }()
	time.Sleep(time.Duration(c.random.Float64() * float64(window)))
	victim.Daemon.Kill()
	restarted := false
	select {
	case err := <-outcome:
		acknowledged = err == nil
	case <-time.After(joinerWait):
		victim.Restart()
		restarted, acknowledged = true, <-outcome == nil
	}
	if !restarted {
		victim.Restart()
	}
	if c.window[kind] = 2 * window; acknowledged && !restarted {
		c.window[kind] = window / 2
		c.acknowledged++
	}
	return acknowledged
}

// try is interrupt for one call.
func try[Req, Resp any](c *crashTest, kind string, victim, caller *lab.Node, route api.Route[Req, Resp], req Req) (resp Resp, acknowledged bool) {
	acknowledged = c.interrupt(kind, victim, func() (err error) {
		resp, err = call(c.T, caller, route, req)
		return err
	})
	return resp, acknowledged
}

func (c *crashTest) hosting(name string) {
	req := api.UpRequest{Name: name, Host: &api.HostOptions{}}
	if up, ok := try(c, "host", c.spare, c.spare, api.Up, req); ok {
		c.requireUpAs(up)
		require.Len(c, mustCall(c.T, c.spare, api.ListInvites, api.None{}).Invites, 1)
	}
	mustCall(c.T, c.spare, api.Up, req)
	mustCall(c.T, c.spare, api.Leave, api.LeaveRequest{})
}

func (c *crashTest) requireUpAs(up api.UpResult) {
	status := mustCall(c.T, c.spare, api.GetStatus, api.None{})
	require.Equal(c, api.StateUp, status.State, status.Notices)
	require.Equal(c, up.Self, status.Self)
}

// joining uses an invite that is good once, which a crash must not waste.
func (c *crashTest) joining(kind string, victim *lab.Node, name string) {
	invite := mustCall(c.T, c.host, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour})
	req := api.UpRequest{Name: name, Invite: invite.Text}
	if up, ok := try(c, kind, victim, c.spare, api.Up, req); ok {
		c.requireUpAs(up)
	}
	mustCall(c.T, c.spare, api.Up, req)
	c.spare.AwaitPing(c.host.Self.IPv4)
	mustCall(c.T, c.spare, api.Leave, api.LeaveRequest{Local: true})
	c.members[name] = true
}

// enrol leaves a member on the roster that can be renamed or removed.
func (c *crashTest) enrol(name string) {
	mustCall(c.T, c.spare, api.Up, api.UpRequest{Name: name, Invite: c.invite})
	mustCall(c.T, c.spare, api.Leave, api.LeaveRequest{Local: true})
}

func (c *crashTest) inviting(string) {
	if invite, ok := try(c, "invite", c.host, c.host, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour}); ok {
		c.invites = append(c.invites, invite.ID)
	}
}

func (c *crashTest) removing(name string) {
	c.enrol(name)
	if _, ok := try(c, "remove", c.host, c.host, api.RemoveMember, api.MemberRequest{Member: name}); !ok && c.listed(c.host)[name] {
		c.members[name] = true
	}
}

func (c *crashTest) renaming(name string) {
	c.enrol(name)
	renamed := name + "-renamed"
	if _, ok := try(c, "rename", c.host, c.host, api.RenameMember, api.MemberRequest{Member: name, Name: renamed}); ok || c.listed(c.host)[renamed] {
		name = renamed
	}
	c.members[name] = true
}

func (c *crashTest) settingPolicy(name string) {
	source := "# " + name + "\n" + allowAll
	if _, ok := try(c, "policy", c.host, c.host, api.SetPolicy, api.PolicyRequest{Source: source}); ok || c.policyOf(c.host) == source {
		c.policy = source
	}
}

const allowAll = "[[allow]]\nfrom = ['*']\nto = ['*']\nports = ['*']\n"

func (c *crashTest) policyOf(n *lab.Node) string {
	return mustCall(c.T, n, api.GetPolicy, api.None{}).Source
}

func (c *crashTest) listed(n *lab.Node) map[string]bool {
	names := make(map[string]bool)
	for _, m := range mustCall(c.T, n, api.ListMembers, api.None{}).Members {
		names[m.Name] = true
	}
	return names
}

func (c *crashTest) requireNothingLost() {
	require.Equal(c, c.members, c.listed(c.host))
	require.Equal(c, c.policy, c.policyOf(c.host))
	invites := mustCall(c.T, c.host, api.ListInvites, api.None{}).Invites
	for _, id := range c.invites {
		require.True(c, slices.ContainsFunc(invites, func(inv api.IssuedInvite) bool { return inv.ID == id }), "invite %s", id)
	}
	c.lab.Await("a to agree with the host", func() bool { return maps.Equal(c.members, c.listed(c.a)) && c.policyOf(c.a) == c.policy })
	c.a.AwaitPing(c.host.Self.IPv4)
}

func TestKillAtAnyMoment(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	session := hostOnServer(l)
	c := &crashTest{
		T: t, lab: l, host: session.Host, invite: session.Invite, random: rand.New(rand.NewPCG(*killSeed, 0)),
		a: session.Join(l.Host("a", lab.Home)), spare: l.Host("spare", lab.Public).Boot(),
		members: map[string]bool{"server": true, "a": true},
		window: map[string]time.Duration{
			"host": 100 * time.Millisecond, "join": 100 * time.Millisecond, "admit": 30 * time.Millisecond,
			"invite": 10 * time.Millisecond, "remove": 10 * time.Millisecond, "rename": 10 * time.Millisecond, "policy": 10 * time.Millisecond,
		},
	}
	changes := []func(name string){
		c.hosting, c.inviting, c.removing, c.renaming, c.settingPolicy,
		func(name string) { c.joining("join", c.spare, name) },
		func(name string) { c.joining("admit", c.host, name) },
	}
	t.Logf("-kill-seed=%d", *killSeed)
	for i := range *kills {
		if i%len(changes) == 0 {
			c.random.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
		}
		changes[i%len(changes)](fmt.Sprint("m", i))
		c.requireNothingLost()
	}
	t.Logf("%d kills; %d of the changes were acknowledged first", *kills, c.acknowledged)
}
