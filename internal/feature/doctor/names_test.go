package doctor

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamesFindings(t *testing.T) {
	assert.Empty(t, Names{Enabled: true}.Findings())
	for want, facts := range map[string]Names{
		"do not resolve":           {Enabled: true, Err: os.ErrPermission},
		"not yet as it was":        {Err: os.ErrPermission},
		"do not go to the exit":    {DivertErr: os.ErrPermission},
		"hold port 53":             {HoldsPort: true},
		"tunneld members rename 7": {Numeric: []string{"7"}},
	} {
		found := facts.Findings()
		require.Len(t, found, 1, want)
		assert.Contains(t, found[0].Text+found[0].Fix, want)
	}
}
