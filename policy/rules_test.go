package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"tunneld/identity"
)

func TestRulesAgreeWithANaiveLoop(t *testing.T) {
	sources := []string{"*", "self", "friend", "router", "tag:x", "tag:y", "group:g"}
	targets := append([]string{"internet", "192.168.5.0/24", "192.168.0.0/16", "198.51.100.7"}, sources...)
	ports := map[string][]string{
		"tcp:22": {"*", "tcp:22", "tcp:20-30"}, "tcp:30": {"*", "tcp:20-30"}, "tcp:31": {"*"},
		"udp:22": {"*", "udp:*"}, "icmp": {"*", "icmp"}, "files": {"*", "files"},
	}
	some := func(t *rapid.T, least int, of ...string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(of), least, 2).Draw(t, "items")
	}
	list := func(items []string) string { return "['" + strings.Join(items, "','") + "']\n" }
	meet := func(a, b []string) bool {
		return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
	}
	rapid.Check(t, func(t *rapid.T) {
		session, group := testSession(), some(t, 1, "self", "router", "tag:x")
		selectors := map[netip.Addr][]string{printer: {"192.168.5.0/24", "192.168.0.0/16"}, website: {"internet", "198.51.100.7"}}
		for i := range session.Members {
			m := &session.Members[i]
			m.Tags = some(t, 0, "x", "y")
			mine := []string{"*", m.Name}
			for _, tag := range m.Tags {
				mine = append(mine, "tag:"+tag)
			}
			if meet(mine, group) {
				mine = append(mine, "group:g")
			}
			selectors[m.IPv4] = mine
		}
		source, rules := "[groups]\ng = "+list(group), make([][3][]string, rapid.IntRange(0, 70).Draw(t, "rules"))
		for i := range rules {
			rules[i] = [3][]string{some(t, 1, sources...), some(t, 1, targets...), some(t, 1, "*", "tcp:22", "tcp:20-30", "udp:*", "icmp", "files")}
			source += "[[allow]]\nfrom = " + list(rules[i][0]) + "to = " + list(rules[i][1]) + "ports = " + list(rules[i][2])
		}
		p, problems := Parse(source)
		require.Empty(t, problems)
		compiled := Compile(p, session)
		for _, from := range session.Members {
			for to := range selectors {
				for port := range ports {
					want := 1 + slices.IndexFunc(rules, func(r [3][]string) bool {
						return meet(r[0], selectors[from.IPv4]) && meet(r[1], selectors[to]) && meet(r[2], ports[port])
					})
					service, _ := ParseService(port)
					got, err := compiled.Explain(from.IPv4.String(), to.String(), service)
					require.NoError(t, err)
					require.Equal(t, [2]any{want > 0, want}, [2]any{got.Allowed, got.Rule}, "%s to %s on %s", from.Name, to, port)
				}
			}
		}
	})
}

func TestRulesGoByIdentity(t *testing.T) {
	s := testSession()
	s.Members[1].Name, s.Members[2].Name = "renamed", "friend"
	r := Compile(mustParse(t, allow("friend", "self", "files")), s)
	assert.True(t, r.Allows(friend.ID, self.ID, Files()))
	assert.False(t, r.Allows(other.ID, self.ID, Files()))
	assert.False(t, r.Allows(friend.ID, self.ID, TCP(22)))
}

func TestAnOpenFlowAllocatesNothing(t *testing.T) {
	f, p := filterAt(t, self, allow("friend", "self", "tcp:22")), tcp(friend.IPv6, 40000, self.IPv6, 22, tcpACK)
	require.True(t, f.Inbound(friend.ID, p))
	assert.Zero(t, testing.AllocsPerRun(100, func() { f.Inbound(friend.ID, p) }))
}

func BenchmarkLargeSession(b *testing.B) {
	const size = 10_000
	s := Session{Names: map[string]identity.ID{}}
	var source strings.Builder
	for i := range size {
		hi, lo := byte(i>>8), byte(i)
		m := Member{ID: identity.ID{1, hi, lo}, Name: fmt.Sprint("m", i), IPv4: netip.AddrFrom4([4]byte{10, 200, hi, lo}), IPv6: netip.AddrFrom16([16]byte{0xfd, 14: hi, lo})}
		s.Members, s.Names[m.Name] = append(s.Members, m), m.ID
		source.WriteString(allow(m.Name, "m0", "tcp:22"))
	}
	p, me, you := mustParse(b, source.String()), s.Members[0], s.Members[size-1]
	f := NewFilter(me.ID)
	defer f.Close()
	judge := func(name string, p *Policy, want bool, packets ...[]byte) {
		f.Set(Compile(p, s))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if i == len(packets) {
					i = 0
				}
				if f.Inbound(you.ID, packets[i]) != want {
					b.Fatal("wrong verdict")
				}
			}
		})
	}
	judge("no policy", nil, true, tcp(you.IPv4, 40000, me.IPv4, 22, tcpACK))
	judge("open IPv4 flow", p, true, tcp(you.IPv4, 40000, me.IPv4, 22, tcpACK))
	judge("open IPv6 flow", p, true, tcp(you.IPv6, 40000, me.IPv6, 22, tcpACK))
	var mixed [][]byte
	for port := range uint16(1000) {
		mixed = append(mixed, tcp(you.IPv4, 40000+port, me.IPv4, 22, tcpACK))
	}
	judge("1000 flows in turn", p, true, mixed...)
	for i, port := range rand.New(rand.NewPCG(1, 1)).Perm(28000)[:len(mixed)] {
		mixed[i] = tcp(you.IPv4, firstEphemeralPort+uint16(port), me.IPv4, 22, tcpACK)
	}
	judge("1000 flows from random ports", p, true, mixed...)
	judge("denied", p, false, tcp(you.IPv4, 40000, me.IPv4, 23, tcpSYN))
	b.Run("roster change", func(b *testing.B) {
		for b.Loop() {
			f.Set(Compile(p, s))
		}
	})
}
