//go:build linux

package compat

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

func isInternal(path string) bool { return strings.HasPrefix(path, "tunneld/internal/") }

// public returns the packages that other modules can import.
func public(t *testing.T) []*packages.Package {
	return slices.DeleteFunc(slices.Clone(product(t)), func(pkg *packages.Package) bool {
		return isInternal(pkg.PkgPath) || pkg.Name == "main"
	})
}

func TestExportsNameOnlyPublicTypes(t *testing.T) {
	assert.Empty(t, unnameable(public(t)...), "give each a public alias, or mark what uses it Deprecated")
}

func TestClientNamesAllThatItReturns(t *testing.T) {
	client := find(t, "tunneld/client")
	assert.Empty(t, unnameable(client), "add an alias to client/types.go")
	aliased := aliases(client)
	for c := range declared[*types.Const](find(t, apiPath).Types) {
		if enum, ok := c.Type().(*types.Named); ok && c.Exported() && aliased[enum.Obj()] {
			twin, ok := client.Types.Scope().Lookup(c.Name()).(*types.Const)
			if assert.True(t, ok, "add %s to client/constants.go", c.Name()) {
				assert.Equal(t, c.Val().ExactString(), twin.Val().ExactString())
			}
		}
	}
}

func TestClientHasAMethodForEachRoute(t *testing.T) {
	client, methods := find(t, "tunneld/client"), map[string][]string{}
	for method := range nodes[*ast.FuncDecl](client.Syntax...) {
		for name := range nodes[*ast.Ident](method) {
			if used := client.TypesInfo.Uses[name]; used != nil && isRoute(used) && method.Recv != nil {
				methods[used.Name()] = append(methods[used.Name()], method.Name.Name)
			}
		}
	}
	require.NotEmpty(t, methods)
	for route := range declared[*types.Var](find(t, apiPath).Types) {
		if isRoute(route) {
			assert.Equal(t, []string{strings.TrimPrefix(route.Name(), "Get")}, methods[route.Name()], "the methods that call api.%s", route.Name())
		}
	}
}

func isRoute(object types.Object) bool {
	name, _, _ := strings.Cut(object.Type().String(), "[")
	return name == apiPath+".Route" || name == apiPath+".StreamRoute" || name == apiPath+".FeedRoute"
}

// aliases returns the types for which the packages export an alias.
func aliases(pkgs ...*packages.Package) map[*types.TypeName]bool {
	aliased := map[*types.TypeName]bool{}
	for _, pkg := range pkgs {
		for name := range declared[*types.TypeName](pkg.Types) {
			if target, ok := types.Unalias(name.Type()).(*types.Named); ok && name.Exported() {
				aliased[target.Obj()] = true
			}
		}
	}
	return aliased
}

// deprecated returns where the packages declare deprecated fields and functions.
func deprecated(pkgs ...*packages.Package) map[token.Pos]bool {
	marked := map[token.Pos]bool{}
	mark := func(doc *ast.CommentGroup, names ...*ast.Ident) {
		for _, name := range names {
			marked[name.Pos()] = strings.Contains("\n\n"+doc.Text(), "\n\nDeprecated: ")
		}
	}
	for _, pkg := range pkgs {
		for field := range nodes[*ast.Field](pkg.Syntax...) {
			mark(field.Doc, field.Names...)
		}
		for function := range nodes[*ast.FuncDecl](pkg.Syntax...) {
			mark(function.Doc, function.Name)
		}
	}
	return marked
}

// unnameable lists the internal types to which the packages' exports lead, and for
// which they have no alias.
func unnameable(pkgs ...*packages.Package) []string {
	w := typeWalk{aliased: aliases(pkgs...), deprecated: deprecated(pkgs...), seen: map[*types.Named]bool{}}
	for _, pkg := range pkgs {
		for object := range declared[types.Object](pkg.Types) {
			w.object(pkg.Name, object)
		}
	}
	return w.found
}

type typeWalk struct {
	aliased    map[*types.TypeName]bool
	deprecated map[token.Pos]bool
	seen       map[*types.Named]bool
	found      []string
}

func (w *typeWalk) object(path string, object types.Object) {
	if object.Exported() && !w.deprecated[object.Pos()] {
		w.visit(path+"."+object.Name(), object.Type())
	}
}

func (w *typeWalk) visit(path string, t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			w.visit(path, argument)
		}
		pkg := t.Obj().Pkg()
		if w.seen[t] || pkg == nil || !strings.HasPrefix(pkg.Path(), "tunneld/") {
			return
		}
		w.seen[t] = true
		if isInternal(pkg.Path()) && !w.aliased[t.Obj()] {
			w.found = append(w.found, path+" uses "+t.String())
			return
		}
		w.visit(path, t.Underlying())
		for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
			w.object(path, method.Obj())
		}
	case *types.Struct:
		for field := range t.Fields() {
			w.object(path, field)
		}
	case *types.Interface:
		for method := range t.Methods() {
			w.object(path, method)
		}
	case *types.Signature:
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			w.visit(path, v.Type())
		}
	case *types.Map:
		w.visit(path, t.Key())
		w.visit(path, t.Elem())
	case interface{ Elem() types.Type }:
		w.visit(path, t.Elem())
	}
}
