package roster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/wire/pb"
)

func (n *node) record(name string, targets ...string) { n.do(n.SetRecord(n.key, name, targets, now)) }

func (n *node) forward(domain string, servers ...string) {
	n.do(n.SetForward(n.key, []string{domain}, servers, now))
}

// means spells out what a name stands for.
func (n *node) means(name string) string {
	meaning, exists := n.Meaning(name)
	if !exists {
		return "unknown"
	}
	words := meaning.Tags
	for _, m := range meaning.Members {
		words = append(words, m.Name)
	}
	for _, addr := range meaning.Addrs {
		words = append(words, addr.String())
	}
	return strings.Join(words, " ") + meaning.Outside
}

func refusalOf(_ *Roster, err error) string { return fmt.Sprint(err) }

func TestRecordsAreReadAsPeopleTypeThem(t *testing.T) {
	a := newCrew(t, "10.201.0.0/24")[0]
	a.admit("nas")
	a.record(" Wiki.Tunnel.Internal. ", "NAS.tunnel.internal.", "nas", "::ffff:192.0.2.1", "Tag:Web")
	a.record("*.Apps.", "wiki.")
	a.record("db.apps", "FD00::1")
	a.record("*.old.apps", "Mail.Corp.Example")
	a.reopen()
	for name, want := range map[string]string{
		"wiki": "web nas 192.0.2.1", "x.y.apps": "web nas 192.0.2.1", "db.apps": "fd00::1", "x.old.apps": "mail.corp.example",
		"apps": "", "x.wiki": "unknown", "xapps": "unknown",
	} {
		assert.Equal(t, want, a.means(name), name)
	}
	same, err := a.SetRecord(a.key, "db.apps", []string{"fd00::1"}, now)
	require.NoError(t, err)
	assert.Same(t, a.Roster, same)

	a.do(a.SetDomain(a.key, "acme.internal", now))
	_, found := a.Find("NAS.acme.internal.")
	assert.True(t, found)
}

func TestBadRecordsAndForwardsAreRefused(t *testing.T) {
	crew := newCrew(t, "10.201.0.0/24", RoleAdmit)
	a, door := crew[0], crew[1]
	a.admit("nas")
	a.invite(Invite{Name: "soon"})
	a.record("wiki", "nas")
	a.record("www", "wiki")
	a.record("mail", "mail.example.org")
	a.forward("corp.example", "nas:53", "[fd00::1]:5353")
	assert.Equal(t, []string{"nas", "[fd00::1]:5353"}, Spell(a.Forwards()["corp.example"]))
	for typed, want := range map[string]string{
		"NAS 192.0.2.1": "hide the member", "soon nas": "open invite", "wiki www": "loop", "me me": "loop", "*.a x.a": "loop",
		"* nas": "narrower", "tunnel.internal nas": "domain itself", "a.*.b nas": "will not do", "10 nas": "for an address", "localhost nas": "meaning",
		"x nobody": "no member or record", "x 10.0.0.256": "for an address", "x nas:80": "port", "x nas example.org": "only target", "x": "from 1 to",
		"x http://nas": "no address or name", "x 10.0.0.0/8": "will not do",
	} {
		words := strings.Fields(typed)
		assert.Contains(t, refusalOf(a.SetRecord(a.key, words[0], words[1:], now)), want, typed)
	}
	for typed, want := range map[string]string{
		"tunnel.internal nas": "loop", "x.tunnel.internal nas": "loop", "a.example 127.0.0.53": "loop", "a.example ns.a.example": "loop",
		"a.example 0.0.0.0": "no tunnel", "a.example wiki": "is a record", "a.example tag:dns": "name server", "a.example dns.google": "name server",
	} {
		words := strings.Fields(typed)
		assert.Contains(t, refusalOf(a.SetForward(a.key, words[:1], words[1:], now)), want, typed)
	}
	assert.Contains(t, refusalOf(a.SetDomain(a.key, "corp.example", now)), "hide the forward")
	assert.Contains(t, refusalOf(a.SetDomain(a.key, "example.org", now)), "hide mail.example.org")

	_, err := door.SetRecord(door.key, "x", []string{"192.0.2.1"}, now)
	require.ErrorIs(t, err, ErrAdmitOnly)
	forged := door.entry(dnsEntry{dnsKey{pb.RosterDNS_RECORD, "x"}, []Target{{Name: "nas"}}, Stamp{1, 1}}.encode())
	assert.ErrorContains(t, a.receive(forged), ErrAdmitOnly.Error())
}

func TestNoMemberTakesTheNameOfARecordOrItsTarget(t *testing.T) {
	crew := newCrew(t, "10.201.0.0/24", RoleAdmit)
	a, door := crew[0], crew[1]
	nas, invite := a.admit("nas"), a.invite(Invite{})
	door.follow(a)
	a.record("wiki", "nas")
	a.forward("corp.example", "nas:5353")
	assert.Equal(t, "wiki-2", a.admit("wiki").Name)
	assert.Contains(t, refusalOf(a.Rename(a.key, nas.ID, "wiki", now)), "tunneld dns remove wiki")

	a.do(a.Rename(a.key, nas.ID, "store", now))
	assert.Equal(t, "store", a.means("wiki"))
	assert.Equal(t, []string{"store:5353"}, Spell(a.Forwards()["corp.example"]))

	require.Equal(t, "wiki", door.admitWith("wiki", invite).Name)
	a.follow(door)
	door.follow(a)
	requireSame(t, a.Roster, door.Roster)
	assert.Equal(t, "store", door.means("wiki"))

	runner := a.admitWith("runner", a.invite(Invite{Ephemeral: true}))
	a.record("ci", "runner")
	a.remove(runner.ID)
	assert.Equal(t, "runner-2", a.admit("runner").Name)
	a.admitWith("x", a.invite(Invite{Name: "runner"}))
	assert.Equal(t, "runner", a.means("ci"))
}

func TestRecordsOfTwoAdmins(t *testing.T) {
	retain(t, retention{entries: 1})
	crew := newCrew(t, "10.201.0.0/24", RoleFull)
	a, b := crew[0], crew[1]
	meet := func() {
		a.follow(b)
		b.follow(a)
		requireSame(t, a.Roster, b.Roster)
	}
	a.record("x", "192.0.2.1")
	a.record("y", "192.0.2.2")
	meet()
	a.record("x", "y")
	b.record("y", "x")
	b.record("z", "192.0.2.3")
	meet()
	assert.Empty(t, a.means("x"), "a loop leads nowhere")

	b.do(b.RemoveRecord(b.key, "x", now))
	for range 2 {
		meet()
		a.admit("filler")
		b.admit("filler")
		assert.Equal(t, "unknown", b.means("x"))
	}
	x := dnsEntry{dnsKey: dnsKey{pb.RosterDNS_RECORD, "x"}}
	assert.False(t, a.chain().dns.has(x) || b.chain().dns.has(x), "checkpoints forget a removed record")

	meet()
	a.revoke(b)
	a.reopen()
	assert.Equal(t, "192.0.2.3", a.means("z"))
}

func TestLimitsOfRecordsAndForwards(t *testing.T) {
	a := newCrew(t, "10.201.0.0/24")[0]
	server := []Target{{Tag: "web"}}
	var records []dnsEntry
	for i := range MaxRecords {
		records = append(records, dnsEntry{dnsKey: dnsKey{pb.RosterDNS_RECORD, fmt.Sprint("r", i)}, targets: server})
	}
	a.do(a.setDNS(a.key, now, records...))
	assert.Contains(t, refusalOf(a.SetRecord(a.key, "more", []string{"r0"}, now)), "1024 records")
	a.record("r1", "r0")
	assert.Contains(t, refusalOf(a.SetRecord(a.key, "r1", strings.Fields(strings.Repeat("r0 ", MaxTargets+1)), now)), "to 16 targets")
	assert.Contains(t, refusalOf(a.SetRecord(a.key, strings.Repeat("a.", 76)+"a", []string{"r0"}, now)), "152 characters")
	assert.Contains(t, refusalOf(a.SetDomain(a.key, strings.Repeat("a.", 50)+"a", now)), "100 characters")
	for i := range MaxForwards {
		a.forward(fmt.Sprint("d", i, ".example"), "192.0.2.1")
	}
	assert.Contains(t, refusalOf(a.SetForward(a.key, []string{"more.example"}, []string{"192.0.2.1"}, now)), "64 forwards")
}

func FuzzTarget(f *testing.F) {
	for _, text := range []string{"nas", "tag:web", "[fd00::1]:53", "a.example.", "nas:5353"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if target, err := parseTarget(text); err == nil && (target.Name != "tag" || target.Port == 0) {
			again, err := parseTarget(target.String())
			require.NoError(t, err)
			assert.Equal(t, target, again)
		}
	})
}
