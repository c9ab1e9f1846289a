//go:build linux

package compat

import (
	"go/types"
	"slices"
	"strings"
	"testing"
)

func TestFrozenGoAPI(t *testing.T) {
	f := Facts{}
	for _, pkg := range public(t) {
		for object := range declared[types.Object](pkg.Types) {
			if object.Exported() {
				f.addObject(pkg.Name+"."+object.Name(), object)
			}
		}
	}
	Programs.Hold(t, "testdata/go.txt", f)
}

func (f Facts) addObject(name string, object types.Object) {
	switch t := object.Type(); object.(type) {
	case *types.Const:
		f.Add("%s: const %s", name, spell(t))
	case *types.Var:
		f.Add("%s: var %s", name, spell(t))
	case *types.Func:
		f.Add("%s: %s", name, spell(t))
	case *types.TypeName:
		f.addType(name, t)
	}
}

func (f Facts) addType(name string, t types.Type) {
	if s, ok := t.Underlying().(*types.Struct); ok {
		f.Add("%s: type struct", name)
		for field := range s.Fields() {
			if field.Exported() {
				f.Add("%s.%s: field %s", name, field.Name(), spell(field.Type()))
			}
		}
	} else {
		f.Add("%s: type %s", name, spell(t.Underlying()))
	}
	ofValue := types.NewMethodSet(t)
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		if m := method.Obj(); m.Exported() && ofValue.Lookup(nil, m.Name()) != nil {
			f.Add("%s.%s: %s", name, m.Name(), spell(m.Type()))
		} else if m.Exported() {
			f.Add("%s.%s: %s, of a pointer", name, m.Name(), spell(m.Type()))
		}
	}
}

// spell writes a type without the names of parameters. An interface is one fact,
// since a new method breaks those who implement it.
func spell(t types.Type) string {
	var parts []string
	switch t := t.(type) {
	case *types.Signature:
		params := spellAll(t.Params())
		if t.Variadic() {
			params[len(params)-1] = "..." + strings.TrimPrefix(params[len(params)-1], "[]")
		}
		text := "func(" + strings.Join(params, ", ") + ") (" + strings.Join(spellAll(t.Results()), ", ") + ")"
		return strings.TrimSuffix(text, " ()")
	case *types.Interface:
		for m := range t.Methods() {
			parts = append(parts, m.Name()+strings.TrimPrefix(spell(m.Type()), "func"))
		}
		slices.Sort(parts)
		return "interface{" + strings.Join(parts, "; ") + "}"
	}
	return types.TypeString(t, (*types.Package).Name)
}

func spellAll(tuple *types.Tuple) (all []string) {
	for v := range tuple.Variables() {
		all = append(all, spell(v.Type()))
	}
	return all
}
