//go:build linux

package compat

import (
	"go/ast"
	"go/constant"
	"go/types"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

var loaded []*packages.Package

// product returns the module's packages, loading them once.
func product(t *testing.T) []*packages.Package {
	if loaded == nil {
		loaded = load(t, "tunneld/...")
	}
	return loaded
}

func find(t *testing.T, path string) *packages.Package {
	i := slices.IndexFunc(product(t), func(pkg *packages.Package) bool { return pkg.PkgPath == path })
	require.NotEqual(t, -1, i, "there is no package %s", path)
	return loaded[i]
}

// literals yields a package's struct literals of a type, generic or not, with
// their constant fields by name.
func literals(pkg *packages.Package, typeName string) iter.Seq2[*types.Named, map[string]constant.Value] {
	return func(yield func(*types.Named, map[string]constant.Value) bool) {
		for literal := range nodes[*ast.CompositeLit](pkg.Syntax...) {
			t, ok := pkg.TypesInfo.TypeOf(literal).(*types.Named)
			if !ok || strings.Split(t.String(), "[")[0] != typeName {
				continue
			}
			fields := map[string]constant.Value{}
			for i, element := range literal.Elts {
				name := t.Underlying().(*types.Struct).Field(i).Name()
				if pair, ok := element.(*ast.KeyValueExpr); ok {
					name, element = pair.Key.(*ast.Ident).Name, pair.Value
				}
				fields[name] = pkg.TypesInfo.Types[element].Value
			}
			if !yield(t, fields) {
				return
			}
		}
	}
}

// addNamed states the values of constants that no type marks out.
func (f Facts) addNamed(t *testing.T, path string, names ...string) {
	pkg := find(t, path).Types
	for _, name := range names {
		if c, ok := pkg.Scope().Lookup(name).(*types.Const); ok {
			f.addConstant(c)
		} else {
			t.Errorf("%s has no constant %s; if it was renamed, rename it here and in testdata", path, name)
		}
	}
}

// addConstant ignores whether c is exported.
func (f Facts) addConstant(c *types.Const) {
	f.Add("const %s.%s = %s", c.Pkg().Name(), strings.ToLower(c.Name()[:1])+c.Name()[1:], c.Val().ExactString())
}
