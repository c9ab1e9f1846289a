package node

import (
	"context"
	"crypto/sha256"
	"net/netip"

	"tunneld/internal/base/settings"
	"tunneld/internal/feature/flows"
	"tunneld/internal/machine/portmap"
)

// Configure replaces Config.Settings, and leaves open paths alone. It must not
// overlap itself or Close.
func (n *Node) Configure(values settings.Values) {
	n.settings.Store(&values)
	n.Transport.Socket.SetNoSpray(!settings.Spray.Of(values))
	n.mapPort()
	n.recordFlows()
	n.limitRelay()
	n.Names.Await()
}

func (n *Node) enabled(s settings.Setting[bool]) bool { return s.Of(*n.settings.Load()) }

func (n *Node) recordFlows() {
	n.Flows.SetOutputs(flows.Outputs{Disk: n.enabled(settings.FlowLog), Journal: n.enabled(settings.FlowJournal)})
}

func (n *Node) limitRelay() { n.Relays.SetLimit(settings.RelayLimit.Of(*n.settings.Load())) }

// mapPort has the router forward the node's port if the settings say so, and
// otherwise stop.
func (n *Node) mapPort() {
	if n.cfg.DefaultRoute == nil || !n.enabled(settings.PortMap) {
		_ = n.unmapPort()
		return
	}
	if n.mapper.Load() != nil {
		return
	}
	owner := sha256.Sum256([]byte("tunneld port mapping " + n.Roster.Self().String()))
	n.mapper.Store(portmap.Start(portmap.Config{
		Network: n.cfg.Network,
		Route:   n.cfg.DefaultRoute,
		Port:    n.cfg.Port,
		Nonce:   [12]byte(owner[:]),
		Mapped:  n.Transport.Socket.SetMapped,
		Log:     n.cfg.Log,
	}))
}

// mapped returns the address that the router forwards to the node's port, or zero.
func (n *Node) mapped(ctx context.Context) netip.AddrPort {
	if mapper := n.mapper.Load(); mapper != nil {
		return mapper.Status(ctx).Outside
	}
	return netip.AddrPort{}
}

func (n *Node) unmapPort() error {
	if mapper := n.mapper.Swap(nil); mapper != nil {
		mapper.Close()
		n.Transport.Socket.SetMapped(netip.AddrPort{})
	}
	return nil
}
