package mux

import "time"

const (
	// After branchStreak batches in a row from a Branch, the device is read for
	// up to deviceTurn, so that a busy Branch cannot starve it.
	branchStreak = 64
	deviceTurn   = 200 * time.Microsecond
)

// A Branch leads to addresses that are behind this node, but not behind its
// Device. Its methods borrow their arguments, and must not block.
type Branch interface {
	// Take reports whether a packet is for the Branch, which then disposes of it.
	// It is from the Device if local, and else from a peer, past the Filter.
	Take(packet []byte, local bool) bool
	// Read fills bufs with packets for peers, and returns how many. They are
	// routed and filtered like the Device's.
	Read(bufs [][]byte, sizes []int, offset int) int
}

// SetBranch replaces the Tunnel's Branch. With nil it has none.
func (t *Tunnel) SetBranch(b Branch) {
	if b == nil {
		t.device.branch.Store(nil)
		return
	}
	t.device.branch.Store(&b)
	t.Wake()
}

// Wake says that the Branch, which had nothing to Read, now has.
func (t *Tunnel) Wake() { t.device.source.interrupt() }

// WriteLocal writes a Branch's packets to the Device, unfiltered.
func (t *Tunnel) WriteLocal(bufs [][]byte, offset int) (int, error) {
	return t.device.Device.Write(bufs, offset)
}

// readFresh returns the next batch of the Branch, if any, or of the device.
func (d *filteredDevice) readFresh(branch *Branch, bufs [][]byte, sizes []int, offset int) (int, error) {
	if branch == nil {
		return d.source.read(bufs, sizes, offset)
	}
	if d.streak == branchStreak {
		d.streak = 0
		return d.readTurn(bufs, sizes, offset)
	}
	if n := (*branch).Read(bufs, sizes, offset); n > 0 {
		d.streak++
		return n, nil
	}
	n, err := d.source.read(bufs, sizes, offset)
	if n > 0 {
		d.streak = 0
	}
	return n, err
}

// readTurn reads the device for deviceTurn, however often it is interrupted.
func (d *filteredDevice) readTurn(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	end := time.Now().Add(deviceTurn)
	defer time.AfterFunc(deviceTurn, d.source.interrupt).Stop()
	for n == 0 && err == nil && time.Now().Before(end) {
		n, err = d.source.read(bufs, sizes, offset)
	}
	return n, err
}
