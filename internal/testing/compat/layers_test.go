//go:build linux

package compat

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/tools/go/packages"
)

// layers are the folders of the product, the lowest first. A package imports from
// its own layer and from earlier ones. See docs/architecture.md.
var layers = [][]string{
	{"identity", "internal/base"},
	{"internal/wire"},
	{"internal/session/roster"}, // plain data, which the name server reads too
	{"internal/machine", "underlay"},
	packetLayers,
	{"internal/session", "internal/peer", "rendezvous"},
	{"internal/api", "client"},
	{"internal/feature"},
	{"internal/node"},
	{"internal/daemon", "member"},
	{"cmd", "examples", "packaging"},
	{"internal/testing", "e2e"},
}

var (
	packetLayers   = []string{"tun", "policy", "mux", "punch"}
	sharedFeatures = []string{"status", "stream", "access", "doctor"}
)

func under(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path+"/", "tunneld/"+folder+"/") })
}

func layerOf(path string) int {
	return slices.IndexFunc(layers, func(folders []string) bool { return under(path, folders...) })
}

// featureOf returns "" for a package that is part of none.
func featureOf(path string) string {
	if !under(path, "internal/feature") {
		return ""
	}
	return strings.Split(path, "/")[3]
}

func TestImportsFollowTheLayers(t *testing.T) {
	for _, pkg := range product(t) {
		from := pkg.PkgPath
		assert.NotEqual(t, -1, layerOf(from), "%s is in no layer", from)
		for to := range pkg.Imports {
			assert.LessOrEqual(t, layerOf(to), layerOf(from), "%s imports %s, of a higher layer", from, to)
			if a, b := featureOf(from), featureOf(to); a != "" && b != "" && a != b {
				assert.Contains(t, sharedFeatures, b, "%s imports %s; have internal/node hand it what it needs", from, to)
			}
		}
	}
}

func TestLayersDoNotImportEachOther(t *testing.T) {
	for _, name := range packetLayers {
		for dep := range packages.Postorder([]*packages.Package{find(t, "tunneld/"+name)}) {
			if !under(dep.ID, name) {
				assert.False(t, under(dep.ID, packetLayers...), "%s depends on %s; only higher layers join them", name, dep.ID)
			}
		}
	}
}

func TestDoctorDoesNotDependOnTheAPI(t *testing.T) {
	for dep := range packages.Postorder([]*packages.Package{find(t, "tunneld/internal/feature/doctor")}) {
		assert.NotEqual(t, apiPath, dep.ID)
	}
}
