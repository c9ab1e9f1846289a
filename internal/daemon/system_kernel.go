package daemon

import (
	"errors"
	"net/netip"
	"sync"

	"tunneld/identity"
	"tunneld/internal/feature/routing"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/tun"
)

// A kernel is the real machine's routing tables and firewall. What it sets up
// is named for the node, so each tunneld on a machine finds its own and no other.
type kernel struct {
	iface string
	mu    sync.Mutex
	table firewall.Table
}

// SystemKernel is the real machine's Machine.Kernel.
func SystemKernel(iface string) routing.Kernel { return &kernel{iface: iface} }

// Apply sets the routes even if the firewall fails, so that a block still holds.
func (k *kernel) Apply(self identity.ID, plan routing.RoutePlan) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(k.table.Set(self.Short(), k.iface, plan.Firewall), tun.SetRoutes(self.Short(), k.iface, plan.Routes))
}

func (k *kernel) Caveats() []firewall.Caveat {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.table.Caveats()
}

func (k *kernel) OwnNetworks() ([]netip.Prefix, error) { return tun.OwnNetworks() }

func (k *kernel) Conflicts(ports []firewall.Port) ([]firewall.Conflict, error) {
	return firewall.Conflicts(k.iface, ports)
}

func (k *kernel) Defend(c lans.Claim) (lans.Overlap, error) { return lans.Defend(k.iface, c) }

func (k *kernel) Reaches(subnets []netip.Prefix) (map[netip.Prefix]lans.Reach, error) {
	return lans.Reaches(k.iface, subnets)
}
