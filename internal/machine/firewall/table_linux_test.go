package firewall

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

// A host of containers has hundreds of interfaces, and each takes a few rules.
func TestARouterWithManyInterfaces(t *testing.T) {
	if !lab.HasOtherUsers() {
		t.Skip("in a user namespace, a socket's buffers cannot pass the machine's limit")
	}
	const pairs = 100
	h := lab.New(t, lab.Options{}).Machine("router")
	h.IP("%s", strings.Repeat("link add type veth\n", pairs))
	var table Table
	require.NoError(t, h.Do(func() error { return table.Set("test", "tunnel0", Config{Forward4: true, Forward6: true}) }))
	assert.GreaterOrEqual(t, strings.Count(h.Run("nft", "list", "ruleset"), "/forwarding=0"), 2*pairs)
	require.NoError(t, h.Do(func() error { return new(Table).Set("test", "tunnel0", Config{}) }))
	assert.Empty(t, h.Run("nft", "list", "ruleset"))
}
