package member

import (
	"cmp"
	"runtime/debug"
)

// version returns that of this module, in whichever program it is built into.
func version() string {
	var stamped string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "tunneld" {
				stamped = module.Version
			}
		}
	}
	return cmp.Or(stamped, "(devel)")
}
