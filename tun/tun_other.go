//go:build !linux

package tun

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
)

// Open fails: only Linux has a TUN interface.
func Open(c Config) (*Interface, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	return nil, Check(c.Name)
}

// Check fails, as Open does.
func Check(string) error {
	return fmt.Errorf("%w on %s: run `tunneld daemon --userspace`", ErrUnavailable, runtime.GOOS)
}

// LocalNetworks returns the networks that the machine is attached to.
func LocalNetworks() ([]netip.Prefix, error) {
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the machine's addresses: %w", err)
	}
	var networks []netip.Prefix
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			networks = append(networks, prefix.Masked())
		}
	}
	return networks, nil
}
