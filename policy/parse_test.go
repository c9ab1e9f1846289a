package policy

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

//go:embed testdata/sample.toml
var sample string

func TestFilesAsEditorsSaveThem(t *testing.T) {
	windows := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, file := range []string{windows, "\ufeff" + windows, utf16, strings.ToUpper(sample)} {
		source, err := Read(strings.NewReader(file))
		require.NoError(t, err)
		assert.Equal(t, mustParse(t, sample), mustParse(t, source))
	}
}

func TestInlineTables(t *testing.T) {
	p := mustParse(t, "groups.g = ['self']\nallow = [\n{from = 'group:g', to = 'friend', ports = 'tcp:22'},\n]")
	assert.Equal(t, Verdict{true, 1, 3}, Compile(p, testSession()).decide(place{member: &self}, place{member: &friend}, TCP(22)))
}

func TestProblemsHaveALineAndAFix(t *testing.T) {
	for _, c := range []struct{ right, wrong, want string }{
		{"[groups]", "[group]", `line 2: .*mean "groups"`},
		{"[[allow]]", "[allow]", `line 5: .*\[\[allow\]\]`},
		{"[[allow]]", "[[deny]]", `line 5: there are no \[\[deny\]\] rules`},
		{"group:admins", "admins", `line 6: .*mean "group:admins"`},
		{"ports =", "prots =", `line 8: .*mean "ports"`},
		{"group:admins", "group:admin", `line 6: .*mean "admins"`},
		{`"friend"`, "\n'freind'", `line 4: .*mean "friend"`},
		{`"friend"`, `"group:admins"`, `line 3: .*do not nest`},
		{`"friend"`, `[["friend"]]`, `line 3: .*nested`},
		{`"friend"`, strings.Repeat("[", 1<<20), `line 3: .*nested`},
		{"tcp:5432", "tpc:5432", `line 8: .*mean "tcp:5432"`},
		{`"tcp:5432"`, "5432", `line 8: .*mean "tcp:5432"`},
		{"tcp:5432", "53/udp", `line 8: .*mean "udp:53"`},
		{"tcp:5432", "tcp:65536", `line 8: .*1 to 65535`},
		{"6000-6100", "6100-6000", `line 8: .*mean "udp:6000-6100"`},
		{"5.0/24", "5.1/24", `line 7: .*mean "192.168.5.0/24"`},
		{"192.168.5.0/24", "10.200.0.2", `line 7: .*members' addresses`},
		{`"icmp"`, "“icmp”", `line 8: .*curly`},
		{"# Who", "```toml\n# Who", `line 1: .*Markdown`},
		{"\n", "\r", `line 1: .*carriage return`},
		{"[groups]\n", "[groups]\r", `line 2: .*carriage return`},
		{`"friend"`, `"ｆriend"`, `line 3: .*U\+FF46`},
		{`"friend"`, `"friend."`, `line 3: .*'\.'`},
		{`"friend"`, `""`, `line 3: .*empty`},
		{`"deny"`, `"denied"`, `line 14: .*mean "deny"`},
		{`"deny"`, `"allow"`, `line 10: the test fails: no rule`},
		{"tcp:22", "tcp:5432", `line 10: the test fails: rule 1, on line 5`},
		{`expect = "deny"`, "", `line 10: .*lacks "expect"`},
		{`"deny"` + "\n", `["deny"`, `line 14: .*not TOML`},
		{"# Who", strings.Repeat(allow("*", "*", "*"), maxRules+1) + "#", `20000 rules at most`},
		{"# Who", strings.Repeat("#", MaxSize), `4 MiB`},
	} {
		p, problems := Parse(strings.Replace(sample, c.right, c.wrong, 1))
		if r := Compile(p, testSession()); len(problems) == 0 {
			problems = append(r.CheckNames(func(string) string { return "" }), r.RunTests()...)
		}
		assert.Regexp(t, c.want, fmt.Sprint(problems))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("allow = [{from = '*', to = [[1]]}]\n[test")
	f.Add(allow("sso:/a b", "self", "*") + "until = 2031-03-01\n[options]\nisolate = true\n[[test]]\nfrom='user:a'\nto='*'\nport='icmp'\nexpect='allow'\nalways=true")
	f.Fuzz(func(t *testing.T, source string) {
		p, problems := Parse(source)
		rules := Compile(p, crowd(2))
		always, _ := rules.Breaks(Member{ID: friend.ID, User: "a"})
		problems = slices.Concat(problems, always, rules.RunTests(), rules.Warnings())
		changes, err := rules.Diff(rules)
		assert.NoError(t, err)
		assert.Empty(t, changes)
		for _, problem := range append(problems, Compile(p, testSession()).RunTests()...) {
			assert.LessOrEqual(t, problem.Line, 1+strings.Count(source, "\n"))
		}
	})
}
