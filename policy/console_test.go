package policy

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func TestOnlyARuleThatNamesTheConsoleOpensIt(t *testing.T) {
	session := Session{Members: []Member{
		{ID: identity.ID{1}, Name: "a", IPv4: netip.MustParseAddr("10.0.0.1")}, {ID: identity.ID{2}, Name: "b", IPv4: netip.MustParseAddr("10.0.0.2")},
	}}
	rules := func(ports string) *Rules {
		p, problems := Parse(`allow = [{from = "*", to = "*", ports = [` + ports + `]}]`)
		require.Empty(t, problems)
		return Compile(p, session)
	}
	console, err := ParseService("Console")
	require.NoError(t, err)
	a, b := identity.ID{1}, identity.ID{2}
	for _, r := range []*Rules{Compile(nil, session), rules(`"*"`), rules(`"tcp:*"`)} {
		assert.False(t, r.Allows(a, b, console))
	}
	named := rules(`"console"`)
	assert.True(t, named.Allows(a, b, console))
	assert.True(t, named.Allows(a, b, TCP(ConsolePort)))
	assert.False(t, named.Allows(a, b, TCP(22)))
	_, novel := named.Novelty()
	assert.True(t, novel)

	for before, want := range map[string][]string{`"*"`: {"console"}, `"icmp"`: {"tcp:1-65535", "udp:1-65535", "files", "other", "console"}} {
		changes, err := rules(before).Diff(rules(`"*", "console"`))
		require.NoError(t, err)
		require.Len(t, changes, 1)
		assert.Equal(t, want, changes[0].Ports)
	}
}
