package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestApprovalsAddUpByTag(t *testing.T) {
	p, problems := Parse(`
[[approve]]
via = ["tag:a", "Tag:B"]
routes = ["10.20.0.0/16"]
[[approve]]
via = "tag:b"
routes = [" EXIT ", "fd00::1"]`)
	require.Empty(t, problems)
	wide, one := netip.MustParsePrefix("10.20.0.0/16"), netip.MustParsePrefix("fd00::1/128")
	assert.Equal(t, map[string]Approval{"a": {Networks: []netip.Prefix{wide}}, "b": {[]netip.Prefix{wide, one}, true}}, p.Approvals())
	novelty, _ := Compile(p, Session{}).Novelty()
	assert.Equal(t, Problem{2, "[[approve]]"}, novelty)
}

func TestRefusedApprovals(t *testing.T) {
	for fields, want := range map[string]string{
		`via = "nas", routes = "exit"`:              "use tag:T",
		`via = "*", routes = "exit"`:                "use tag:T",
		`via = "tag:a", routes = "internet"`:        `or "exit"`,
		`via = "tag:a", routes = "0.0.0.0/0"`:       "take any address",
		`via = "tag:a", routes = "10.0.0.1/8"`:      "not the start of a network",
		`via = "tag:a", routes = "10.201.0.0/24"`:   "session's own range",
		`via = "tag:a"`:                             `lacks "routes"`,
		`via = "tag:a", route = "exit"`:             `takes via, routes; did you mean "routes"?`,
		`via = "tag:a", routes = "exit", "" = "no"`: "unknown key",
		`via = "tag:a", routes = [` + strings.Repeat(`"10.0.0.1",`, maxApproved+1) + `]`: "256 networks at most",
	} {
		p, problems := Parse("approve = [{" + fields + "}]")
		rules := Compile(p, Session{Ranges: []netip.Prefix{netip.MustParsePrefix("10.201.0.0/16")}})
		problems = append(problems, rules.CheckNames(nil)...)
		require.Len(t, problems, 1, fields)
		assert.Contains(t, problems[0].Message, want)
	}
}
