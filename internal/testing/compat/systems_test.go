//go:build linux

package compat

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

// Checking the types takes seconds, where `make cross` takes minutes.
func TestOtherSystemsTypeCheck(t *testing.T) {
	for system, arch := range map[string]string{"darwin": "arm64", "windows": "amd64"} {
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.LoadAllSyntax, Env: append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
		}, "tunneld/cmd/tunneld", "tunneld/member")
		require.NoError(t, err)
		require.Len(t, loaded, 2)
		for pkg := range packages.Postorder(loaded) {
			assert.Empty(t, pkg.Errors, "%s on %s", pkg.ID, system)
		}
	}
}
