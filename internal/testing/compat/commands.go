package compat

import (
	"go/ast"
	"go/types"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

// CommandLine describes the commands of the package under test: their flags,
// their arguments, and what they print under --json.
func CommandLine(t testing.TB, root *cobra.Command) Facts {
	pkg, f := load(t, ".")[0], Facts{}
	for queue := []*cobra.Command{root}; len(queue) > 0; queue = queue[1:] {
		cmd := queue[0]
		queue = append(queue, cmd.Commands()...)
		f.addCommand(cmd)
		if cmd.RunE != nil {
			for _, result := range printed(pkg, sourceOf(t, pkg, cmd), map[types.Object]bool{}) {
				f.addShape(cmd.CommandPath()+" --json", result, "")
			}
		}
	}
	return f
}

func (f Facts) addCommand(cmd *cobra.Command) {
	path := cmd.CommandPath()
	f.Add("%s", path)
	for _, alias := range cmd.Aliases {
		f.Add("%s is also %s", path, alias)
	}
	for n := 0; n <= 3 && cmd.Args != nil; n++ {
		if cmd.Args(cmd, slices.Repeat([]string{"1"}, n)) == nil {
			f.Add("%s takes arguments: %d", path, n)
		}
	}
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		value := " VALUE"
		if flag.NoOptDefVal != "" {
			value = "[=" + flag.NoOptDefVal + "]"
		}
		f.Add("%s --%s%s, default %q", path, flag.Name, value, flag.DefValue)
		if flag.Shorthand != "" {
			f.Add("%s --%s is also -%s", path, flag.Name, flag.Shorthand)
		}
		if _, many := flag.Value.(pflag.SliceValue); many {
			f.Add("%s --%s may be repeated", path, flag.Name)
		}
		if cmd.PersistentFlags().Lookup(flag.Name) != nil {
			f.Add("%s --%s is inherited", path, flag.Name)
		}
	})
}

// sourceOf finds the function literal that runs a command.
func sourceOf(t testing.TB, pkg *packages.Package, cmd *cobra.Command) ast.Node {
	entry := reflect.ValueOf(cmd.RunE).Pointer()
	file, line := runtime.FuncForPC(entry).FileLine(entry)
	for literal := range nodes[*ast.FuncLit](pkg.Syntax...) {
		if at := pkg.Fset.Position(literal.Pos()); at.Line == line && filepath.Base(at.Filename) == filepath.Base(file) {
			return literal
		}
	}
	require.FailNow(t, "RunE must be a function literal", cmd.CommandPath())
	return nil
}

// printed returns the types that code hands to the JSON printers, itself or
// through other functions of its package.
func printed(pkg *packages.Package, code ast.Node, seen map[types.Object]bool) (results []types.Type) {
	info := pkg.TypesInfo
	for call := range nodes[*ast.CallExpr](code) {
		if method, ok := call.Fun.(*ast.SelectorExpr); ok && slices.Contains([]string{"json", "jsonLine"}, method.Sel.Name) {
			results = append(results, info.TypeOf(call.Args[0]))
		}
	}
	for name := range nodes[*ast.Ident](code) {
		callee, ok := info.Uses[name].(*types.Func)
		switch {
		case !ok || callee.Pkg() != pkg.Types || seen[callee]:
		case name.Name == "report", name.Name == "ask":
			args := info.Instances[name].TypeArgs
			results = append(results, args.At(args.Len()-1))
		default:
			seen[callee] = true
			for decl := range nodes[*ast.FuncDecl](pkg.Syntax...) {
				if info.Defs[decl.Name] == callee {
					results = append(results, printed(pkg, decl, seen)...)
				}
			}
		}
	}
	return results
}
