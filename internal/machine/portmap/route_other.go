//go:build !linux

package portmap

// SystemRoute finds a gateway only on Linux.
func SystemRoute() Route { return Route{} }
