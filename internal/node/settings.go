package node

import "tunneld/internal/settings"

// Configure replaces Config.Settings, and leaves open paths alone. It must not
// overlap itself or Close.
func (n *Node) Configure(values settings.Values) {
	n.inForce.Store(&values)
	n.transport.socket.SetNoSpray(!settings.Spray.Of(values))
	n.mapPort()
	n.awaitNames()
}

// enabled returns the present value of a switch.
func (c *core) enabled(s settings.Setting[bool]) bool {
	if values := c.inForce.Load(); values != nil {
		return s.Of(*values)
	}
	return s.Of(c.Settings)
}
