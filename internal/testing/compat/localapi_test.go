//go:build linux

package compat

import (
	"go/constant"
	"go/types"
	"testing"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

func TestFrozenLocalAPI(t *testing.T) {
	pkg, f := find(t, apiPath), Facts{}
	addRoute := func(route string, signature *types.Named) {
		f.addShape(route+" request", signature.TypeArgs().At(0), "")
		f.addShape(route+" response", signature.TypeArgs().At(1), "")
	}
	for signature, fields := range literals(pkg, apiPath+".Route") {
		route := constant.StringVal(fields["method"]) + " " + constant.StringVal(fields["path"])
		addRoute(route, signature)
		if access, _ := constant.Int64Val(fields["access"]); api.Access(access) == api.Anyone {
			f.Add("%s is open to anyone", route)
		}
	}
	for signature, fields := range literals(pkg, apiPath+".StreamRoute") {
		addRoute("STREAM "+constant.StringVal(fields["path"]), signature)
	}
	for signature, fields := range literals(pkg, apiPath+".FeedRoute") {
		f.addShape("FEED "+constant.StringVal(fields["path"])+" item", signature.TypeArgs().At(0), "")
	}
	for name := range declared[*types.TypeName](pkg.Types) {
		switch u := name.Type().Underlying().(type) {
		case *types.Struct:
			if isJSON(u) {
				f.addFields(name.Name(), u, "")
			}
		case *types.Basic, *types.Slice, *types.Map:
			if name.Exported() && name.Name() != "Access" {
				f.addShape(name.Name(), u, "")
			}
		}
	}
	for c := range declared[*types.Const](pkg.Types) {
		if enum, ok := c.Type().(*types.Named); ok && c.Val().Kind() == constant.String {
			f.Add("%s may be %s", enum.Obj().Name(), c.Val().ExactString())
		}
	}
	f.addNamed(t, apiPath, "streamProtocol")
	AddJSON(t, f, "settings", settings.Merge())
	Programs.Hold(t, "testdata/api.txt", f)
}

// isJSON reports whether s, or a struct that it embeds, has a field with a tag.
func isJSON(s *types.Struct) bool {
	for i := range s.NumFields() {
		inner, ok := s.Field(i).Type().Underlying().(*types.Struct)
		if s.Tag(i) != "" || ok && s.Field(i).Embedded() && isJSON(inner) {
			return true
		}
	}
	return false
}
