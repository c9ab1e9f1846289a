package transport

import (
	"net/netip"

	"tunneld/identity"
)

// RelayIf has this node pass on the datagrams that allows says. It is asked for each
// batch, and must not block.
func (t *Transport) RelayIf(allows func(from, to identity.ID) bool) { t.relayRule.Store(&allows) }

func (t *Transport) relays(from, to identity.ID) bool {
	allows := t.relayRule.Load()
	return allows != nil && (*allows)(from, to)
}

// relayAddrs returns where the roster says that peer is, if it is a relay.
func (t *Transport) relayAddrs(peer identity.ID) []netip.AddrPort {
	if relay := t.isolation.roster.Current().Relay(peer); relay != nil {
		return relay.Addrs
	}
	return nil
}
