package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"tunneld/identity"
)

// A plainRule is a rule for the reference, which loops over all of them.
type plainRule struct {
	from, to, ports []string
	until           string
}

type plainPolicy struct {
	group []string
	rules []plainRule
}

const longAgo, farOff = "1999-01-01", "2999-01-01"

var (
	plainSources = []string{"*", "m0", "m1", "tag:x", "tag:y", "user:ada@example.com", "user:bob", "sso:eng", "sso:/ops team", "group:g"}
	plainTargets = append([]string{"self", "self", "internet"}, plainSources...)
	plainPorts   = map[string][]string{
		"tcp:22": {"*", "tcp:22", "tcp:20-30"}, "tcp:30": {"*", "tcp:20-30"}, "tcp:31": {"*"}, "udp:22": {"*", "udp:*"}, "icmp": {"*", "icmp"},
	}
)

func few(t *rapid.T, least int, of ...string) []string {
	return rapid.SliceOfN(rapid.SampledFrom(of), least, 2).Draw(t, "items")
}

func crowd(size int) Session {
	s := Session{Names: map[string]identity.ID{}}
	for i := range size {
		hi, lo := byte(i>>8), byte(i)
		m := Member{ID: identity.ID{9, hi, lo}, Name: fmt.Sprint("m", i), IPv4: netip.AddrFrom4([4]byte{10, 200, hi, lo}), IPv6: netip.AddrFrom16([16]byte{0xfd, 14: hi, lo})}
		s.Members, s.Names[m.Name] = append(s.Members, m), m.ID
	}
	return s
}

func redraw(t *rapid.T, m Member) Member {
	m.Tags, m.Groups = few(t, 0, "x", "y"), few(t, 0, "Eng", "/ops team")
	m.User = rapid.SampledFrom([]string{"", "ada@example.com", "bob", "cy"}).Draw(t, "user")
	return m
}

func drawSession(t *rapid.T) Session {
	s := crowd(7)
	for i, m := range s.Members {
		s.Members[i] = redraw(t, m)
	}
	return s
}

func drawPolicy(t *rapid.T) (p plainPolicy) {
	p.group = few(t, 1, "m2", "tag:x", "user:cy", "sso:eng")
	for range rapid.IntRange(0, 5).Draw(t, "rules") {
		p.rules = append(p.rules, plainRule{
			few(t, 1, plainSources...), few(t, 1, plainTargets...), few(t, 1, "*", "tcp:22", "tcp:20-30", "udp:*", "icmp"),
			rapid.SampledFrom([]string{"", "", longAgo, farOff}).Draw(t, "until"),
		})
	}
	return p
}

func (p plainPolicy) compile(t *rapid.T, s Session, more string) *Rules {
	list := func(items []string) string { return "['" + strings.Join(items, "','") + "']\n" }
	source := "[groups]\ng = " + list(p.group)
	for _, r := range p.rules {
		source += "[[allow]]\nfrom = " + list(r.from) + "to = " + list(r.to) + "ports = " + list(r.ports)
		if r.until != "" {
			source += "until = " + r.until + "\n"
		}
	}
	parsed, problems := Parse(source + more)
	require.Empty(t, problems)
	return Compile(parsed, s)
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(s string) bool { return slices.Contains(b, s) })
}

func (p plainPolicy) words(m, sender Member) []string {
	words := []string{"*", m.Name, "user:" + m.User}
	for _, tag := range m.Tags {
		words = append(words, "tag:"+tag)
	}
	for _, group := range m.Groups {
		words = append(words, "sso:"+strings.ToLower(group))
	}
	if overlap(words, p.group) {
		words = append(words, "group:g")
	}
	if m.User != "" && m.User == sender.User {
		words = append(words, "self")
	}
	return words
}

// allowing numbers the rules that allow a flow, and says until when any does. An empty port is any.
func (p plainPolicy) allowing(from, to Member, port string) (rules []int, until string) {
	for i, r := range p.rules {
		if r.until != longAgo && overlap(r.from, p.words(from, Member{})) && overlap(r.to, p.words(to, from)) && (port == "" || overlap(r.ports, plainPorts[port])) {
			if rules = append(rules, i+1); r.until == "" {
				until = "never"
			}
			until = max(until, r.until)
		}
	}
	return rules, until
}

func eachPair(s Session, f func(from, to Member)) {
	for _, from := range s.Members {
		for _, to := range s.Members {
			if from.ID != to.ID {
				f(from, to)
			}
		}
	}
}

func TestPeopleAndDatesAgreeWithANaiveLoop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, p := drawSession(t), drawPolicy(t)
		rules := p.compile(t, s, "")
		eachPair(s, func(from, to Member) {
			some, _ := p.allowing(from, to, "")
			require.Equal(t, len(some) > 0, rules.Connects([]identity.ID{from.ID}, []identity.ID{to.ID}))
			for port := range plainPorts {
				want, _ := p.allowing(from, to, port)
				service, _ := ParseService(port)
				require.Equal(t, append(want, 0)[0], rules.Judge(from.IPv4, to.IPv6, service).Rule)
				grants, err := rules.Who(to.Name, service)
				require.NoError(t, err)
				var got []int
				for _, g := range grants {
					if g.Name == from.Name {
						got = append(got, g.Rule)
					}
				}
				require.True(t, slices.Equal(want, got), "%s to %s on %s: %v", from.Name, to.Name, port, grants)
			}
		})
	})
}

func TestTestsAgreeWithTryingEveryPair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, p := drawSession(t), drawPolicy(t)
		changed := crowd(len(s.Members))
		copy(changed.Members, s.Members)
		changed.Members[3] = redraw(t, s.Members[3])
		for range 20 {
			source, target := few(t, 1, plainSources...)[0], few(t, 1, append([]string{"self", "m3"}, plainSources[3:]...)...)[0]
			expect := few(t, 1, "allow", "deny")[0]
			rules := p.compile(t, s, fmt.Sprintf("[[test]]\nfrom=%q\nto=%q\nport='tcp:22'\nexpect=%q\nalways=true", source, target, expect))
			failing := func(s Session) (pairs []string, tried bool) {
				eachPair(s, func(from, to Member) {
					if slices.Contains(p.words(from, from), source) && slices.Contains(p.words(to, from), target) {
						allowing, _ := p.allowing(from, to, "tcp:22")
						if tried = true; len(allowing) > 0 != (expect == "allow") {
							pairs = append(pairs, from.Name+to.Name)
						}
					}
				})
				return pairs, tried
			}
			before, tried := failing(s)
			if tried {
				require.Equal(t, len(before) > 0, len(rules.RunTests()) > 0, "%s to %s, %s", source, target, expect)
			}
			after, _ := failing(changed)
			always, others := rules.Breaks(changed.Members[3])
			require.Empty(t, others)
			require.Equal(t, slices.ContainsFunc(after, func(pair string) bool { return !slices.Contains(before, pair) }), len(always) > 0,
				"%s to %s, %s", source, target, expect)
		}
	})
}

func TestDiffAgreesWithTryingEveryPair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, before, after := drawSession(t), drawPolicy(t), drawPolicy(t)
		after.rules = append(after.rules, before.rules[:len(before.rules)/2]...)
		changes, err := before.compile(t, s, "").Diff(after.compile(t, s, ""))
		require.NoError(t, err)
		eachPair(s, func(from, to Member) {
			for port := range plainPorts {
				var want, got []bool
				_, was := before.allowing(from, to, port)
				if _, is := after.allowing(from, to, port); is != was {
					want = append(want, is > was)
				}
				service, _ := ParseService(port)
				holds := func(text string) bool {
					ports, err := parsePorts(text)
					return err == nil && ports.contains(service)
				}
				for _, c := range changes {
					narrowed := c.SameUser && !sameUser(&from, &to) || c.OtherUser && sameUser(&from, &to)
					if slices.Contains(c.From, from.Name) && slices.Contains(c.To, to.Name) && slices.ContainsFunc(c.Ports, holds) && !narrowed {
						got = append(got, c.Added)
					}
				}
				require.Equal(t, want, got, "%s to %s on %s: %+v", from.Name, to.Name, port, changes)
			}
		})
	})
}

func TestDiffTellsNetworksApart(t *testing.T) {
	s := testSession()
	before := Compile(mustParse(t, allow("friend", "192.168.5.0/25", "tcp:20-30")), s)
	changes, err := before.Diff(Compile(mustParse(t, allow("friend", "192.168.5.0/24", "tcp:22")), s))
	require.NoError(t, err)
	assert.Equal(t, []Change{
		{Added: true, From: []string{"friend"}, To: []string{"192.168.5.0/24"}, Ports: []string{"tcp:22"}},
		{From: []string{"friend"}, To: []string{"192.168.5.0/25"}, Ports: []string{"tcp:20-21", "tcp:23-30"}},
	}, changes)

	changes, err = Compile(nil, s).Diff(Compile(mustParse(t, allow("*", "*", "*")+allow("*", "10.0.0.0/8", "*")), s))
	require.NoError(t, err)
	require.Len(t, changes, 1)
	assert.Equal(t, [][]string{{"192.168.5.0/24", "internet"}, {"*"}}, [][]string{changes[0].To, changes[0].Ports})
}

func TestRoutersAndExitsAreConnectedByWhatIsBehindThem(t *testing.T) {
	for to, want := range map[string]bool{
		"192.168.5.9": true, "192.168.0.0/16": true, "internet": true, "198.51.100.0/24": true, "::/0": true, "172.16.0.0/12": false, "phone": false,
	} {
		rules := Compile(mustParse(t, allow("friend", to, "icmp")), testSession())
		assert.Equal(t, want, rules.Connects([]identity.ID{friend.ID}, []identity.ID{router.ID}), to)
		assert.False(t, rules.Connects([]identity.ID{friend.ID}, []identity.ID{other.ID}), to)
	}
}

func TestUntilEndsAnOpenFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := filterAt(t, self, allow("friend", "self", "tcp:22")+"until = 2000-01-01 02:00:00+01:00")
		segment := tcp(friend.IPv4, 40000, self.IPv4, 22, tcpACK)
		time.Sleep(time.Hour - time.Second)
		require.Equal(t, pass, f.in(friend, segment))
		time.Sleep(time.Second)
		assert.Equal(t, noRule, f.in(friend, tcp(friend.IPv4, 40001, self.IPv4, 22, tcpSYN)))
		f.Set(f.Rules())
		assert.Equal(t, revoked, f.in(friend, segment))
		assert.Contains(t, fmt.Sprint(f.Rules().Warnings()), "ended at 2000-01-01T01:00:00Z")
	})
}

func TestADateAloneIncludesThatDay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which starts at the first moment of this day
		p := mustParse(t, allow("*", "*", "*")+"until = 2000-01-01\n"+allow("*", "*", "*")+"until = 2000-01-02T23:59:59Z")
		warnings := func(zone *time.Location) (found Problems) {
			p.warnOfEnds(&found, zone)
			return found
		}
		time.Sleep(24*time.Hour - 2*time.Second)
		assert.Empty(t, warnings(time.UTC))
		assert.Equal(t, Problems{{1, "a date alone ends with that day in UTC, which is 2000-01-01 15:59 PST here; " +
			"for the end of the day here, write until = 2000-01-01T23:59:59-08:00"}}, warnings(time.FixedZone("PST", -8*60*60)))
		time.Sleep(time.Second)
		assert.Equal(t, Problems{{1, "this rule ended at 2000-01-01T23:59:59Z, and allows nothing"}}, warnings(time.UTC))
	})
}

func TestStandInsForMachinesToCome(t *testing.T) {
	s := crowd(2)
	s.Names["db1"] = identity.ID{}
	test := "[[test]]\nfrom='tag:ci'\nto='db1'\nport='icmp'\nexpect=%q"
	rules := Compile(mustParse(t, allow("*", "db1", "icmp")+fmt.Sprintf(test, "deny")), s)
	assert.Equal(t, "[line 5: the test fails: rule 1, on line 1, lets tag:ci reach db1 on icmp]", fmt.Sprint(rules.RunTests()))
	unsure := Compile(mustParse(t, fmt.Sprintf(test, "allow")), s)
	assert.Empty(t, unsure.RunTests())
	assert.Contains(t, fmt.Sprint(unsure.Warnings()), "no machine to try yet")

	for _, given := range []bool{false, true} {
		m := s.Members[1]
		m.Name, m.NameGiven = "db1", given
		assert.Equal(t, given, rules.With([]Member{m}, nil).Allows(s.Members[0].ID, m.ID, Service{protocol: protoICMP}))
	}
}

func TestWhatTheFirstReleaseCannotRead(t *testing.T) {
	test := "[[test]]\nfrom=%q\nto='m1'\nport='icmp'\nexpect='deny'\n"
	for source, want := range map[string]bool{
		allow("m0", "tag:x", "*") + fmt.Sprintf(test, "m0"): false,
		allow("user:a", "*", "*"):                           true,
		allow("*", "sso:a", "*"):                            true,
		allow("*", "self", "*"):                             true,
		allow("*", "*", "*") + "until = " + farOff:          true,
		fmt.Sprintf(test, "tag:x"):                          true,
		fmt.Sprintf(test, "m0") + "always = false":          true,
		"[options]": true,
	} {
		_, got := Compile(mustParse(t, source), crowd(2)).Novelty()
		assert.Equal(t, want, got, source)
	}
	_, novel := Compile(mustParse(t, allow("*", "self", "*")), testSession()).Novelty()
	assert.False(t, novel, "a member has that name")
}

func TestNewWordsAreChecked(t *testing.T) {
	for source, want := range map[string]string{
		allow("self", "*", "*"):                                    `line 2: .*only in "to"`,
		allow("ada@example.com", "*", "*"):                         `mean "user:ada@example.com"`,
		allow("user:*@example.com", "*", "*"):                      `not one address`,
		allow("usr:ada", "*", "*"):                                 `mean "user:ada"`,
		allow("sso:", "*", "*"):                                    `not a group`,
		allow("*", "*", "*") + "until = 2031-03-01T18:00:00":       `line 5: .*with its zone`,
		allow("*", "*", "*") + "until = 0001-01-01":                `line 5: .*will not do`,
		allow("*", "*", "*") + "until = 9999-12-31T23:59:59-08:00": `line 5: .*will not do`,
		"[options]\nisolate = 'yes'":                               `line 2: .*true or false`,
		"[options]\nisolated = true":                               `line 2: .*mean "isolate"`,
	} {
		p, problems := Parse(source)
		assert.Regexp(t, want, fmt.Sprint(problems, Compile(p, crowd(2)).CheckNames(func(string) string { return "" })))
	}
}

func TestWideQuestionsAreBounded(t *testing.T) {
	s, source := crowd(1500), ""
	for _, m := range s.Members {
		source += allow(m.Name, "*", "tcp:22")
	}
	named := Compile(mustParse(t, source+"[[test]]\nfrom='*'\nto='*'\nport='icmp'\nexpect='deny'"), s)
	assert.Contains(t, fmt.Sprint(named.RunTests()), "more than 2000000 pairs")
	_, err := Compile(nil, s).Diff(named)
	assert.ErrorIs(t, err, errTooDifferent)
	_, err = Compile(mustParse(t, strings.Repeat(allow("*", "*", "*"), 140)), s).Who("m0", Service{})
	assert.ErrorIs(t, err, errTooManyGrants)
}

func BenchmarkQuestions(b *testing.B) {
	s := crowd(10_000)
	for i := range s.Members {
		m := &s.Members[i]
		m.User, m.Groups, m.Tags = fmt.Sprint("u", i/3), []string{fmt.Sprint("g", i/300)}, []string{fmt.Sprint("t", i%50)}
	}
	source := allow("*", "self", "*")
	for i := range 50 {
		source += allow(fmt.Sprint("sso:g", i), fmt.Sprint("tag:t", i), "tcp:22")
	}
	rules := Compile(mustParse(b, source+"[[test]]\nfrom='tag:t1'\nto='sso:g30'\nport='icmp'\nexpect='deny'"), s)
	next := Compile(mustParse(b, source+allow("sso:g1", "tag:t2", "icmp")), s)
	one, other := []identity.ID{s.Members[1].ID}, []identity.ID{s.Members[9999].ID}
	for name, ask := range map[string]func(){
		"connects": func() { rules.Connects(one, other) },
		"breaks":   func() { rules.Breaks(s.Members[1]) },
		"who":      func() { _, _ = rules.Who("m1", TCP(22)) },
		"diff":     func() { _, _ = rules.Diff(next) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ask()
			}
		})
	}
}
