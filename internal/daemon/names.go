package daemon

import (
	"tunneld/internal/machine/resolver"
	"tunneld/internal/machine/underlay"
)

// WithNames lets the daemon change this machine's real resolver.
func (m Machine) WithNames(stateDir, device string) Machine {
	system := resolver.New(resolver.Path, stateDir, device)
	m.Resolver, m.Network = system, underlay.WithNameServers(m.Network, system.Bypass)
	return m
}

// restoreNames undoes what a killed daemon left in the resolver. No node may be up.
func (d *daemon) restoreNames() error {
	if d.Machine.Resolver == nil {
		return nil
	}
	return d.Machine.Resolver.Restore()
}

// tidyNames follows the first attempt to come up. A machine that is still trying
// to reach its exit node keeps the resolver as it is, and so leaks no lookups.
func (d *daemon) tidyNames(hasExit bool) {
	if now := d.current(); now.node != nil || now.trouble != nil && hasExit {
		return
	}
	if err := d.restoreNames(); err != nil {
		d.Log.Warn("the resolver still names this daemon", "reason", err)
	}
}
