package settings

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzParse(f *testing.F) {
	for _, text := range []string{" ON ", "no", "Warn", "info+2", "0", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, option := range All {
			if value, err := option.Parse(text); err == nil {
				again, err := option.Parse(Text(value))
				require.NoError(t, err, option.Name)
				assert.Equal(t, value, again, option.Name)
			}
		}
	})
}
