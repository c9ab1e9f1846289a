package roster

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

var (
	hostKey = identity.KeyFromSeed(identity.Seed{1})
	session = identity.SessionOf(hostKey.ID())
	now     = time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)
)

func newID() (id identity.ID) {
	rand.Read(id[:])
	return id
}

// A host makes changes that must succeed. A copy of one is a backup.
type host struct {
	*Roster
	t require.TestingT
}

func newHost(t require.TestingT, range4 string) *host {
	h := &host{t: t}
	h.do(Create(hostKey, Founding{Name: "host", Range4: netip.MustParsePrefix(range4)}))
	return h
}

func (h *host) do(r *Roster, err error) *Roster {
	require.NoError(h.t, err)
	h.Roster = r
	return r
}

func (h *host) invite(inv Invite) identity.ID {
	inv.Key, inv.Uses = newID(), max(inv.Uses, 1)
	h.do(h.AddInvite(hostKey, inv, now))
	return inv.Key
}

func (h *host) admitWith(name string, inviteKey identity.ID) Member {
	r, m, err := h.Admit(hostKey, newID(), name, inviteKey, now)
	h.do(r, err)
	return m
}

func (h *host) admit(name string) Member { return h.admitWith(name, h.invite(Invite{})) }

func (h *host) remove(m Member) { h.do(h.Remove(hostKey, m.ID, ReasonRemoved, now)) }

func (h *host) member(m Member) Member {
	found, ok := h.Member(m.ID)
	require.True(h.t, ok, "%s is no member", m.Name)
	return found
}

func (h *host) restored() *host {
	restored := *h
	restored.do(h.Restore(hostKey, now))
	return &restored
}

// compact makes the snapshot that would come in time.
func (h *host) compact() {
	h.do(h.snapshot(hostKey, h.head, h.nextStamp(), now, Event{}))
}

// crowd adds members without an entry for each.
func (h *host) crowd(n int) {
	r := *h.Roster
	r.state = r.clone()
	for i := range n {
		r.lastAddress++
		require.NoError(h.t, r.putMember(Member{ID: newID(), Name: fmt.Sprint("member-", i), Joined: now, offset: r.lastAddress}))
	}
	h.Roster = &r
	h.compact()
}

func whole(r *Roster) Update { return r.Since(Head{}) }

func follow(t require.TestingT, follower, leader *Roster) *Roster {
	next, err := follower.Apply(leader.Since(follower.Head()))
	require.NoError(t, err)
	require.Equal(t, leader.Head(), next.Head())
	return next
}

func BenchmarkTenThousandMembers(b *testing.B) {
	h := newHost(b, "10.200.0.0/16")
	h.crowd(10_000)
	inviteKey := h.invite(Invite{Uses: 2})
	before := h.Roster
	h.admitWith("late", inviteKey)
	entry, all := h.Since(before.Head()), whole(h.Roster)
	for name, run := range map[string]func() (*Roster, error){
		"Apply":  func() (*Roster, error) { return before.Apply(entry) },
		"Open":   func() (*Roster, error) { return Open(session, all) },
		"Remove": func() (*Roster, error) { m, _ := h.ByName("late"); return h.Remove(hostKey, m.ID, ReasonLeft, now) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, err := run()
				require.NoError(b, err)
			}
		})
	}
}
