package mux

import "tunneld/internal/wire"

// A trainDevice can read and write trains: see [wire.MinTrain].
type trainDevice interface {
	// CarryTrains has Read leave a run of TCP segments whole when whole says so.
	// It reports whether the device can, and so whether Write takes trains.
	CarryTrains(whole func(packet []byte) bool) bool
}

func (d *filteredDevice) carryTrains() {
	if device, ok := d.Device.(trainDevice); ok {
		d.trains = device.CarryTrains(d.goesWhole)
	}
}

// goesWhole reports whether packet is for a peer that takes trains, on a path that
// loses few, and not for its Branch.
func (d *filteredDevice) goesWhole(packet []byte) bool {
	var route routeCache
	_, dst := wire.PacketAddrs(packet)
	return route.find(d.tunnel, dst) && route.peer != nil && route.peer.flowing.Load() && route.peer.trains.Load() &&
		!d.tunnel.router.Branched(dst) && route.peer.gauge.fit()
}

// weight is how many packets a message counts for in a window.
func weight(size int) int {
	if size < wire.MinTrain {
		return 1
	}
	return size / 1400
}
