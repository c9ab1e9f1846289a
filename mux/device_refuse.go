package mux

import (
	"golang.zx2c4.com/wireguard/device"

	"tunneld/identity"
)

// An extendedFilter is a Filter with the further methods of a policy.Filter.
type extendedFilter interface {
	// StillOutbound judges a packet again that was held.
	StillOutbound(to identity.ID, packet []byte) bool
	// Reset returns the answer to a refused packet, or nil.
	Reset(peer identity.ID, packet []byte) []byte
}

func (d *filteredDevice) mayLeave(to identity.ID, packet []byte, released bool) bool {
	if released && d.extended != nil {
		return d.extended.StillOutbound(to, packet)
	}
	return d.filter.Outbound(to, packet)
}

// reset spares the sender of a refused packet the wait for an answer.
func (d *filteredDevice) reset(to identity.ID, packet []byte) {
	if d.extended == nil {
		return
	}
	if reset := d.extended.Reset(to, packet); reset != nil {
		const offset = device.MessageTransportHeaderSize
		_, _ = d.Device.Write([][]byte{append(make([]byte, offset), reset...)}, offset) // TCP will ask again
	}
}
