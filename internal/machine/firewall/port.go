package firewall

import (
	"fmt"
	"strings"
)

// A Protocol is a transport, as firewalls' commands spell it.
type Protocol string

// The protocols.
const (
	UDP Protocol = "udp"
	TCP Protocol = "tcp"
)

// A Port is one on which the daemon must be reached from outside.
type Port struct {
	Protocol Protocol
	Number   uint16
}

func (p Port) String() string {
	return fmt.Sprintf("%s port %d", strings.ToUpper(string(p.Protocol)), p.Number)
}
