package daemon

import (
	"errors"
	"net/netip"
	"sync"

	"tunneld/identity"
	"tunneld/internal/firewall"
	"tunneld/internal/node"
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
func SystemKernel(iface string) node.Kernel { return &kernel{iface: iface} }

// Apply sets the routes even if the firewall fails, so that a block still holds.
func (k *kernel) Apply(self identity.ID, plan node.RoutePlan) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return errors.Join(k.table.Set(self.Short(), k.iface, plan.Firewall), tun.SetRoutes(self.Short(), k.iface, plan.Routes))
}

func (k *kernel) OwnNetworks() ([]netip.Prefix, error) { return tun.OwnNetworks() }

func (k *kernel) Conflicts() ([]firewall.Conflict, error) { return firewall.Conflicts(k.iface) }
