package policy

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

const eastLAN, westLAN = "192.168.50.0/24", "192.168.60.0/24"

var (
	eastPC, westPC = ip("192.168.50.9"), ip("192.168.60.9")
	east, west     = siteRouter(10, "east", eastLAN), siteRouter(11, "west", westLAN)
	spare, wide    = siteRouter(12, "spare", westLAN), siteRouter(13, "wide", "192.168.0.0/16")
)

func siteRouter(n byte, name, lan string) Member {
	site := []netip.Prefix{netip.MustParsePrefix(lan)}
	return Member{
		ID: identity.ID{n}, Name: name, IPv4: netip.AddrFrom4([4]byte{10, 200, 0, n}), IPv6: netip.AddrFrom16([16]byte{0xfd, 15: n}),
		Routes: site, Sites: site,
	}
}

// siteRules has no policy if source is empty.
func siteRules(t *testing.T, source string, more ...Member) *Rules {
	s := testSession()
	s.Members = append([]Member{friend, router, east, west, spare}, more...)
	if source == "" {
		return Compile(nil, s)
	}
	return Compile(mustParse(t, source), s)
}

func siteFilter(t *testing.T, m Member, source string, more ...Member) *Filter {
	f := NewFilter(m.ID)
	t.Cleanup(f.Close)
	f.Set(siteRules(t, source, more...))
	return f
}

func TestARouterSpeaksOnlyForItsSite(t *testing.T) {
	f := siteFilter(t, friend, "", wide)
	from := func(via Member, src netip.Addr) Reason { return f.in(via, udp(src, 9, friend.IPv4, 53)) }
	assert.Equal(t, pass, from(east, eastPC))
	assert.Equal(t, wrongSource, from(west, eastPC), "though the flow is open")
	assert.Equal(t, notAReply, from(wide, eastPC))
	assert.Equal(t, pass, from(wide, ip("192.168.70.9")))
	assert.Equal(t, notAReply, from(router, printer))

	translating := east
	translating.Sites = nil
	f.Set(f.Rules().With([]Member{translating}, nil))
	assert.Equal(t, notAReply, from(east, eastPC))
	assert.NotContains(t, f.sites, east.Sites[0])
}

func TestRoutersOfASiteShareOnlyItsFlows(t *testing.T) {
	a, b := siteRouter(20, "a", "10.192.0.0/10"), siteRouter(21, "b", "10.192.0.0/10")
	f := siteFilter(t, friend, "", a, b)
	assert.Equal(t, pass, f.in(a, tcp(a.IPv4, 9, friend.IPv4, 22, tcpACK)))
	assert.Equal(t, wrongSource, f.in(b, tcp(a.IPv4, 9, friend.IPv4, 22, tcpACK)))
}

func TestOnlyANetworkSelectsASite(t *testing.T) {
	for from, want := range map[string]Reason{"*": noRule, westLAN: noRule, "192.168.50.8": noRule, eastLAN: pass, "192.168.50.9": pass, "192.168.0.0/16": pass} {
		f := siteFilter(t, friend, allow(from, "friend", "tcp:80"))
		assert.Equal(t, want, f.in(east, tcp(eastPC, 700, friend.IPv4, 80, tcpSYN)), from)
	}
}

func TestRepliesComeByEitherRouter(t *testing.T) {
	f := siteFilter(t, friend, allow("friend", westLAN, "*"))
	request, reply := udp(friend.IPv4, 123, westPC, 123), udp(westPC, 123, friend.IPv4, 123)
	assert.Equal(t, noRule, f.in(spare, reply))
	assert.Equal(t, pass, f.out(west, request))
	assert.False(t, f.Heard(west.Sites[0]))
	assert.False(t, f.SiteFlows()[0].Heard)
	assert.Equal(t, pass, f.in(spare, icmp(spare.IPv4, friend.IPv4, 3, 2, request)))
	f.Set(f.Rules().With(nil, []identity.ID{west.ID}))
	assert.Equal(t, pass, f.in(spare, reply))
	assert.True(t, f.Heard(west.Sites[0]))
	assert.True(t, f.SiteFlows()[0].Heard)

	segment := tcp(friend.IPv4, 700, westPC, 22, tcpACK)
	assert.Equal(t, pass, f.out(spare, segment))
	f.Set(siteRules(t, allow("friend", westLAN, "icmp")))
	assert.Equal(t, revoked, f.out(west, segment))
	assert.NotNil(t, f.Reset(west.ID, segment))
}

func TestAStandbyTakesFlowsUp(t *testing.T) {
	policy := allow("friend", westLAN, "tcp:50051") + allow("friend", westLAN, "udp:53") + allow(westLAN, "friend", "tcp:2049") + allow(westLAN, "friend", "udp:123")
	f := siteFilter(t, spare, policy)
	assert.Equal(t, pass, f.out(friend, tcp(westPC, 50051, friend.IPv4, 700, tcpACK)))
	assert.Equal(t, pass, f.in(friend, tcp(friend.IPv4, 2049, westPC, 701, tcpACK)))
	assert.Equal(t, noRule, f.in(friend, tcp(friend.IPv4, 2049, westPC, 701, tcpSYN)))
	assert.Equal(t, noRule, f.in(friend, tcp(friend.IPv4, 2050, westPC, 701, tcpACK)))
	assert.Equal(t, pass, f.out(friend, udp(westPC, 53, friend.IPv4, 702)))
	assert.Equal(t, noRule, f.out(friend, udp(westPC, 54, friend.IPv4, 702)))
	assert.Equal(t, noRule, f.in(friend, udp(friend.IPv4, 123, westPC, 40000)), "nobody behind it would judge")

	guest := phone
	guest.Gateway = spare.ID
	f = siteFilter(t, spare, allow("phone", westLAN, "*"), guest)
	assert.Equal(t, noRule, f.out(guest, udp(westPC, 53, guest.IPv4, 702)))

	f = siteFilter(t, east, allow("friend", eastLAN, "*"))
	assert.Equal(t, noRule, f.out(friend, tcp(eastPC, 50051, friend.IPv4, 700, tcpACK)), "it has no standby")
}

func TestQuestionsAboutSites(t *testing.T) {
	r := siteRules(t, allow("192.168.0.0/16", westLAN, "tcp:80")+allow("192.168.50.9", "friend", "tcp:22"))
	verdict, err := r.Explain("192.168.50.7", "192.168.60.9", TCP(80))
	require.NoError(t, err)
	assert.Equal(t, Verdict{true, 1, 1}, verdict)
	assert.Equal(t, verdict, r.Judge(eastPC, westPC, TCP(80)))
	_, err = r.Explain("192.168.5.9", "192.168.60.9", TCP(80))
	require.ErrorContains(t, err, "--no-nat")
	_, err = r.Explain("192.168.60.7", "192.168.60.9", TCP(80))
	require.ErrorContains(t, err, "no say")

	who := func(r *Rules, to string) (names []string) {
		grants, err := r.Who(to, Service{})
		require.NoError(t, err)
		for _, g := range grants {
			names = append(names, g.Name)
		}
		return names
	}
	assert.Equal(t, []string{eastLAN}, who(r, "192.168.60.9"))
	assert.Equal(t, []string{"192.168.50.9"}, who(r, "friend"))
	assert.Equal(t, []string{eastLAN, westLAN, "east", "router", "spare", "west"}, who(siteRules(t, ""), "friend"))

	assert.True(t, r.Connects([]identity.ID{east.ID}, []identity.ID{friend.ID}))
	assert.False(t, r.Connects([]identity.ID{west.ID}, []identity.ID{friend.ID}))

	changes, err := siteRules(t, allow(eastLAN, westLAN, "tcp:80")).Diff(siteRules(t, allow("192.168.50.0/25", westLAN, "tcp:80")+allow(westLAN, "friend", "icmp")))
	require.NoError(t, err)
	assert.Equal(t, []Change{
		{Added: true, From: []string{westLAN}, To: []string{"friend"}, Ports: []string{"icmp"}},
		{From: []string{eastLAN}, To: []string{westLAN}, Ports: []string{"tcp:80"}},
	}, changes)
}

func TestTestsOfSites(t *testing.T) {
	run := func(from, to, expect string) *Rules {
		return siteRules(t, allow("192.168.50.0/25", "tag:db", "tcp:80")+allow("172.16.0.0/24", westLAN, "tcp:80")+
			"[[test]]\nfrom = '"+from+"'\nto = '"+to+"'\nport = 'tcp:80'\nexpect = '"+expect+"'")
	}
	assert.Empty(t, run("192.168.50.9", "tag:db", "allow").RunTests())
	assert.Empty(t, run("172.16.0.9", "192.168.60.9", "allow").RunTests())
	assert.Contains(t, run(eastLAN, "tag:db", "deny").RunTests()[0].Message, "lets 192.168.50.0/25 reach")
	assert.Contains(t, run(eastLAN, "friend", "allow").RunTests()[0].Message, "no rule lets 192.168.50.0/24 reach friend")
	assert.Contains(t, run("10.200.0.2", "friend", "deny").RunTests()[0].Message, "among the members' addresses")

	r, tagged := run(eastLAN, "friend", "deny"), friend
	tagged.Tags = []string{"db"}
	assert.Empty(t, r.RunTests())
	_, broken := r.Breaks(tagged)
	assert.Len(t, broken, 1)
	assert.Contains(t, r.Warnings(), Problem{6, "172.16.0.0/24 can open nothing until it is offered with --no-nat, and approved"})
	novelty, _ := r.Novelty()
	assert.Equal(t, Problem{2, `a network in "from"`}, novelty)
	assert.Contains(t, siteRules(t, allow("10.200.0.0/24", "friend", "*")).CheckNames(nil)[0].Message, "among the members' addresses")
}
