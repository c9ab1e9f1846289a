package daemon

import (
	"net/netip"
	"os"

	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/machine/portmap"
	"tunneld/internal/machine/resolver"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/tun"
)

// Offloads switches off the kernel's batching, for drivers that get it wrong.
type Offloads struct {
	NoTUN, NoGSO, NoGRO bool
}

// System returns the real machine. With system_kernel.go, this file is all that joins a daemon to it.
func System(offloads Offloads) Machine {
	return Machine{
		Network:         underlay.System(underlay.Options{NoGSO: offloads.NoGSO, NoGRO: offloads.NoGRO}),
		Proxy:           websock.ProxyFrom(os.Getenv),
		Upstream:        resolver.New(resolver.Path, "", "").Forward,
		DialInterface:   underlay.DialInterface,
		ListenInterface: underlay.ListenInterface,
		DialOutside:     underlay.Dial,
		CheckDevice:     tun.Check,
		LocalNetworks:   tun.LocalNetworks,
		Kernel:          SystemKernel,
		DefaultRoute:    portmap.SystemRoute,
		OpenDevice: func(name string, addrs []netip.Prefix, mtu int) (wgtun.Device, error) {
			device, err := tun.Open(tun.Config{Name: name, MTU: mtu, Addrs: addrs, NoOffload: offloads.NoTUN})
			if err != nil {
				return nil, err
			}
			return device, nil
		},
	}
}

// WithNames lets the daemon change this machine's real resolver.
func (m Machine) WithNames(stateDir, device string) Machine {
	system := resolver.New(resolver.Path, stateDir, device)
	m.Resolver, m.Network = system, underlay.WithNameServers(m.Network, system.Bypass)
	return m
}
