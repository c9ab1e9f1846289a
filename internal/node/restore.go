package node

// CallMembers has a restored host link to the members that it last reached,
// which do not know its new address.
func (n *Node) CallMembers() {
	recent, _ := n.Store.Recent() // they can also call us
	for _, peer := range recent[:min(len(recent), maxGreeted)] {
		n.control.open(peer.ID)
	}
}

// Advertise brings the host's own addresses in the roster up to date, and
// returns them.
func (n *Node) Advertise() ([]string, error) {
	err := n.advertiser.refresh()
	return n.ledger.current().HostAddrs(), err
}
