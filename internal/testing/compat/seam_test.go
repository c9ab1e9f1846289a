//go:build linux

package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// See docs/porting.md, which has a row for each of ownSystemFiles.
var (
	// backEnds have the functions that act on the system, and pureFunctions are those of theirs that do not.
	backEnds      = regexp.MustCompile(`^(tun|internal/machine/(firewall|lans|nonblock|portmap|resolver|ruleset|underlay))/`)
	pureFunctions = []string{"underlay.Public", "underlay.Datagrams", "underlay.PortIsTaken", "portmap.Start"}
	// beyondTheSeam is the back end, what chooses it, and what is not the product.
	beyondTheSeam  = regexp.MustCompile(`^(tun/|underlay/|internal/machine/|internal/daemon/system|member/config.go|cmd/|examples/|packaging/|e2e/|internal/testing/)`)
	ownSystemFiles = regexp.MustCompile(`^internal/(api/(login|peer|socket)_|session/store/file_|feature/files/transfer/stage_|feature/flows/journal.go)`)

	systemImport = regexp.MustCompile(`"os/exec"|/x/sys/(unix|windows)|netlink|nftables|dbus|go-systemd`)
	systemFile   = regexp.MustCompile(`_(linux|darwin|windows|unix|other)\.go$`)
)

func parseSources(t *testing.T) map[string]*ast.File {
	root, files := os.DirFS("../../.."), map[string]*ast.File{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, _ fs.DirEntry, err error) error {
		if name == "bin" || name == "dist" {
			return fs.SkipDir
		} else if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, name)
		if err == nil {
			files[name], err = parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		}
		return err
	}))
	return files
}

func TestTheSystemIsBehindOneSeam(t *testing.T) {
	files, acts := parseSources(t), map[string]bool{}
	for name, file := range files {
		for f := range nodes[*ast.FuncDecl](file) {
			if backEnds.MatchString(name) && f.Recv == nil && f.Name.IsExported() {
				acts[file.Name.Name+"."+f.Name.Name] = true
			}
		}
	}
	require.True(t, acts["tun.Open"])
	for _, pure := range pureFunctions {
		delete(acts, pure)
	}
	for name, file := range files {
		if beyondTheSeam.MatchString(name) || ownSystemFiles.MatchString(name) {
			continue
		}
		assert.NotRegexp(t, systemFile, name, "code for one system belongs in internal/machine")
		for _, spec := range file.Imports {
			assert.NotRegexp(t, systemImport, spec.Path.Value, "%s should leave that to internal/machine", name)
		}
		for use := range nodes[*ast.SelectorExpr](file) {
			if pkg, ok := use.X.(*ast.Ident); ok {
				assert.False(t, acts[pkg.Name+"."+use.Sel.Name], "%s uses %s.%s; have daemon.Machine hand it that", name, pkg, use.Sel)
			}
		}
	}
}
