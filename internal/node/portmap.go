package node

import (
	"crypto/sha256"
	"net/netip"

	"tunneld/internal/portmap"
	"tunneld/internal/settings"
)

// mapPort has the router forward the node's port if the settings say so, and
// otherwise stop.
func (n *Node) mapPort() {
	if n.DefaultRoute == nil || !n.enabled(settings.PortMap) {
		_ = n.unmapPort()
		return
	}
	if n.mapper.Load() != nil {
		return
	}
	owner := sha256.Sum256([]byte("tunneld port mapping " + n.self.String()))
	n.mapper.Store(portmap.Start(portmap.Config{
		Network: n.Network,
		Route:   n.DefaultRoute,
		Port:    n.Port,
		Nonce:   [12]byte(owner[:]),
		Mapped:  n.transport.socket.SetMapped,
		Log:     n.Log,
	}))
}

func (n *Node) unmapPort() error {
	if mapper := n.mapper.Swap(nil); mapper != nil {
		mapper.Close()
		n.transport.socket.SetMapped(netip.AddrPort{})
	}
	return nil
}
