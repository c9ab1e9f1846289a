package node

import (
	"crypto/sha256"

	"tunneld/internal/portmap"
)

// mapPort has the router forward the node's port for as long as the node is up.
func (n *Node) mapPort() {
	if n.DefaultRoute == nil {
		return
	}
	owner := sha256.Sum256([]byte("tunneld port mapping " + n.self.String()))
	n.mapper = portmap.Start(portmap.Config{
		Network: n.Network,
		Route:   n.DefaultRoute,
		Port:    n.Port,
		Nonce:   [12]byte(owner[:]),
		Mapped:  n.transport.socket.SetMapped,
		Log:     n.Log,
	})
	n.onClose(func() error {
		n.mapper.Close()
		return nil
	})
}
