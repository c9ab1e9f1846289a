package compat

import (
	"cmp"
	"encoding/json"
	"go/types"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const apiPath = "tunneld/internal/api"

// AddJSON states every value in v's JSON, each under its own path, so that a
// new field changes no fact.
func AddJSON[T any](t testing.TB, f Facts, path string, v T) {
	text, err := json.Marshal(v)
	require.NoError(t, err)
	var (
		object map[string]json.RawMessage
		array  []json.RawMessage
	)
	switch {
	case json.Unmarshal(text, &object) == nil:
		for name, member := range object {
			AddJSON(t, f, path+"."+name, member)
		}
	case json.Unmarshal(text, &array) == nil:
		for i, element := range array {
			AddJSON(t, f, path+"["+strconv.Itoa(i)+"]", element)
		}
	default:
		f.Add("%s = %s", path, text)
	}
}

// addShape states what encoding/json makes of a type. The local API's own
// types are given by name, and described once, with its routes.
func (f Facts) addShape(path string, t types.Type, note string) {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		if note == "" {
			note = ", or null"
		}
		t = pointer.Elem()
	}
	f.Add("%s: %s%s", path, f.kind(path, t), note)
}

func (f Facts) kind(path string, t types.Type) string {
	named, _ := types.Unalias(t).(*types.Named)
	if named != nil && (hasMethod(named, "MarshalJSON") || hasMethod(named, "MarshalText")) {
		return "encoded " + named.Obj().Name()
	}
	if named != nil && named.Obj().Pkg().Path() == apiPath {
		return named.Obj().Name()
	}
	switch u := t.Underlying().(type) {
	case *types.Struct:
		f.addFields(path, u, "")
		return "object"
	case *types.Map:
		return "map from " + f.kind(path, u.Key()) + " to " + f.kind(path+".*", u.Elem())
	case *types.Slice:
		if types.Identical(u.Elem(), types.Typ[types.Byte]) {
			return "base64"
		}
		return "array of " + f.kind(path+"[]", u.Elem())
	case *types.Pointer:
		return "null or " + f.kind(path, u.Elem())
	case *types.Basic:
		switch {
		case named != nil && named.String() == "time.Duration":
			return "nanoseconds"
		case u.Info()&types.IsInteger != 0:
			return "integer"
		}
	}
	return t.Underlying().String()
}

func (f Facts) addFields(path string, s *types.Struct, note string) {
	for i := range s.NumFields() {
		field, note := s.Field(i), note
		name, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ",")
		t := field.Type()
		if pointer, ok := t.(*types.Pointer); ok && field.Embedded() && name == "" {
			t, note = pointer.Elem(), ", optional"
		}
		if options != "" {
			note = ", " + strings.NewReplacer("omitempty", "optional", "omitzero", "optional").Replace(options)
		}
		if inner, ok := t.Underlying().(*types.Struct); ok && field.Embedded() && name == "" {
			f.addFields(path, inner, note)
		} else if field.Exported() && name != "-" {
			f.addShape(path+"."+cmp.Or(name, field.Name()), t, note)
		}
	}
}

func hasMethod(t *types.Named, name string) bool {
	return types.NewMethodSet(types.NewPointer(t)).Lookup(nil, name) != nil
}
