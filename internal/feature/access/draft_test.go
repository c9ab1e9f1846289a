package access

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestLineEndingsMakeNoNewPolicy(t *testing.T) {
	const unix = "[[allow]]\nfrom = 'host'\nto = '*'\nports = 'icmp'\n"
	s, windows := rig.New(t), strings.ReplaceAll(unix, "\n", "\r\n")
	for _, stored := range []string{unix, windows} {
		require.NoError(t, s.Change("policy set", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.SetPolicy(key, stored, []string{"host"}, time.Now())
		}))
		for source, same := range map[string]bool{unix: true, windows: true, windows + "# more": false} {
			assert.Equal(t, same, CheckPolicy(s.Host.Roster.Current(), api.PolicyRequest{Source: source}).Unchanged, "%q", source)
		}
	}
}
