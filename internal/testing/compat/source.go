package compat

import (
	"go/ast"
	"go/types"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

// load parses and type-checks packages.
func load(t testing.TB, patterns ...string) []*packages.Package {
	pkgs, err := packages.Load(&packages.Config{Mode: packages.LoadSyntax}, patterns...)
	require.NoError(t, err)
	require.NotEmpty(t, pkgs)
	for _, pkg := range pkgs {
		require.Empty(t, pkg.Errors)
	}
	return pkgs
}

// declared yields a package's top-level objects of one kind.
func declared[T types.Object](pkg *types.Package) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, name := range pkg.Scope().Names() {
			if object, ok := pkg.Scope().Lookup(name).(T); ok && !yield(object) {
				return
			}
		}
	}
}

// nodes yields the syntax of one kind under the roots.
func nodes[T, Root ast.Node](roots ...Root) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, root := range roots {
			for node := range ast.Preorder(root) {
				if node, ok := node.(T); ok && !yield(node) {
					return
				}
			}
		}
	}
}
