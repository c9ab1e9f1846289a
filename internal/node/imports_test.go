package node

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLayersDoNotImportEachOther(t *testing.T) {
	layers := []string{"tunneld/tun", "tunneld/punch", "tunneld/mux", "tunneld/policy"}
	out, err := exec.Command("go", append([]string{"list", "-f", `{{.ImportPath}} {{join .Deps " "}}`}, layers...)...).Output()
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(string(out)), "\n")
	require.Len(t, lines, len(layers))
	for _, line := range lines {
		words := strings.Fields(line)
		for _, dep := range words[1:] {
			assert.NotContains(t, layers, dep, "%s depends on it; only internal/node joins the layers", words[0])
		}
	}
}
