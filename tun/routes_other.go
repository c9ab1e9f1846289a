//go:build !linux

package tun

import "net/netip"

// SetRoutes fails if there is anything to route, as Open does.
func SetRoutes(_, iface string, r Routes) error {
	if len(r.Subnets)+len(r.Chosen) == 0 && !r.Default && !r.Block {
		return nil
	}
	return Check(iface)
}

// OwnNetworks returns the networks that the machine is attached to.
func OwnNetworks() ([]netip.Prefix, error) { return LocalNetworks() }

// Blocked reports false, since nothing can be blocked here.
func Blocked() bool { return false }
