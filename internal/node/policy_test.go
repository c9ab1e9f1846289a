package node

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
)

const isolating = "[options]\nisolate = true\n"

func ruleFor(from, to string) string {
	return fmt.Sprintf("[[allow]]\nfrom = %q\nto = %q\nports = '*'\n", from, to)
}

func (m *machine) setsPolicy(source string) api.PolicyReport {
	m.w.Helper()
	report, err := access.SetPolicy(m.w.Context(), m.Authority, api.PolicyRequest{Source: source, AllowMissing: true})
	require.NoError(m.w, err)
	require.Empty(m.w, report.Errors)
	time.Sleep(time.Second)
	return report
}

// levelled returns a session whose members have told the host that they speak level 2.
func (w *world) levelled(opts store.Hosting) (host, a, b *machine) {
	host, a, b = w.twoHomes(opts)
	host.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
	return host, a, b
}

func TestIsolatedMembersLearnNoAddress(t *testing.T) {
	for _, opts := range []store.Hosting{{}, {Direct: true}} {
		simulate(t, func(w *world) {
			host, a, b := w.levelled(opts)
			host.setsPolicy(isolating)
			for _, m := range []*machine{a, b} {
				_, err := m.Observer.Ping(w.Context(), "host")
				require.NoError(w, err)
			}
			_, err := a.Observer.Ping(w.Context(), "b")
			assert.Equal(w, api.CodePolicy, api.CodeOf(err))

			// Each part refuses by itself.
			assert.Empty(w, a.Transport.Servers.Locate(w.Context(), b.id()))
			var sightings atomic.Int32
			a.Control.Handle(func(*control.Conversation) func(*pb.Control) {
				return func(m *pb.Control) {
					if m.GetSighting() != nil {
						sightings.Add(1)
					}
				}
			})
			a.Transport.Mux.Drop(host.id()) // the topic starts with the next conversation
			time.Sleep(time.Second)
			conv, err := a.Control.Connect(w.Context(), host.id())
			require.NoError(w, err)
			sought := b.id()
			conv.Post(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: sought[:]}}})
			a.Control.Open(b.id())
			a.Transport.Socket.Greet(b.id(), host.Transport.Socket.Seen(b.id())...)
			time.Sleep(15 * time.Second)
			assert.Zero(w, sightings.Load())
			assert.False(w, transport.Works(a.Transport.Path(b.id())))
			assert.Empty(w, a.sees(b).Endpoint+b.sees(a).Endpoint)
			assert.Empty(w, append(a.Transport.Book.Hints(b.id()), b.Transport.Book.Hints(a.id())...))

			host.setsPolicy(isolating + ruleFor("a", "b") + "until = " + time.Now().Add(time.Minute).Format(time.RFC3339))
			w.within(5*time.Second, "a rule makes a path", func() bool { return a.delivers(b, 100*time.Millisecond) })
			assert.Equal(w, opts.Direct, len(a.Transport.Servers.Locate(w.Context(), b.id())) == 0)
			assert.Equal(w, opts.Direct, sightings.Load() > 0)
			w.within(time.Minute, "the rule ends", func() bool { return !a.delivers(b, time.Second) })
			w.within(2*time.Second, "the link and the path end", func() bool {
				return !slices.Contains(a.Transport.Mux.Linked(), b.id()) && !slices.Contains(b.Transport.Mux.Linked(), a.id()) &&
					!transport.Works(a.Transport.Path(b.id())) && !transport.Works(b.Transport.Path(a.id()))
			})
		})
	}
}

func TestUntilEndsFlowsWithEveryAdminOff(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.levelled(store.Hosting{})
		end := time.Now().Add(time.Minute).Truncate(time.Second)
		host.setsPolicy(ruleFor("*", "*") + "until = " + end.Format(time.RFC3339))
		a.reaches(b, 5*time.Second)
		time.Sleep(5 * time.Second)
		host.down()
		for time.Until(end) > 2*time.Second {
			require.True(w, a.delivers(b, time.Second))
			time.Sleep(time.Second)
		}
		time.Sleep(time.Until(end) + time.Second + time.Millisecond)
		assert.False(w, a.delivers(b, time.Second))
	})
}

func TestOnlyAnAdminGivesOutAnAwaitedName(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.levelled(store.Hosting{})
		source := ruleFor("a", "db1") + ruleFor("a", "db2") + ruleFor("a", "db3")
		assert.Len(w, host.setsPolicy(source).Warnings, 3)
		allowed := func(to *machine) bool {
			time.Sleep(time.Second)
			return len(a.Access.Filter.Rules().Ports(a.id(), to.id())) > 0
		}
		assert.False(w, allowed(w.machine("db1", simnet.Home).mustJoin(host.invite(1, time.Hour))))

		issued, err := host.Authority.Invite(roster.Invite{Uses: 1, Name: "db1"})
		require.NoError(w, err)
		inv, err := invite.Parse(issued.Secret.String())
		require.NoError(w, err)
		assert.True(w, allowed(w.machine("invited", simnet.Home).mustJoin(inv)))
		_, err = host.Authority.RenameMember("b", "db2")
		require.NoError(w, err)
		assert.True(w, allowed(b))

		head := host.Roster.Current().Head()
		report, err := access.SetPolicy(w.Context(), host.Authority, api.PolicyRequest{Source: source})
		require.NoError(w, err)
		assert.True(w, report.Unchanged, report)
		assert.True(w, head.Equal(host.Roster.Current().Head()))

		// As if another admin, which had not heard of the policy, had let a joiner choose.
		early := w.machine("db4", simnet.Home).mustJoin(host.invite(1, time.Hour))
		host.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.SetBoundPolicy(key, roster.Policy{Source: ruleFor("*", "db4"), Names: map[string]identity.ID{"db4": {}}}, time.Now())
		})
		assert.False(w, allowed(early))
		assert.Contains(w, fmt.Sprint(host.setsPolicy(ruleFor("a", "db4")).Warnings), "chose that name itself")
		assert.False(w, allowed(early))
	})
}

func TestChangesOfMembersAreHeldToTests(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, _ := w.levelled(store.Hosting{})
		deny := "[[test]]\nfrom = %q\nto = 'b'\nport = 'icmp'\nexpect = 'deny'\nalways = %v\n"
		host.setsPolicy(ruleFor("tag:ops", "b") + ruleFor("sso:ops", "b") + fmt.Sprintf(deny, "tag:ci", true) + fmt.Sprintf(deny, "a", false))
		assert.Empty(w, host.Access.Check(w.Context()))

		_, err := host.Authority.TagMember("a", []string{"ci", "ops"})
		assert.ErrorIs(w, err, rulebook.ErrAlways)
		_, err = host.Authority.Invite(roster.Invite{Uses: 1, Tags: []string{"ci", "ops"}})
		assert.ErrorIs(w, err, rulebook.ErrAlways)
		edited, err := host.Authority.TagMember("a", []string{"ops"})
		require.NoError(w, err)
		assert.Equal(w, []string{"In the policy, on line 15: the test fails: rule 1, on line 1, lets a reach b on icmp."}, edited.Notices)
		assert.Contains(w, fmt.Sprint(host.Access.Check(w.Context())), edited.Notices[0])

		_, err = host.Authority.TagMember("a", []string{"ci"})
		require.NoError(w, err)
		granted, withheld := host.Authority.Tests.SiftGroups(host.Roster.Current(), a.id(), []string{"eng", "ops"})
		assert.Equal(w, [][]string{{"eng"}, {"ops"}}, [][]string{granted, withheld})
	})
}
