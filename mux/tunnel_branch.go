package mux

import (
	"context"
	"os"

	"tunneld/internal/base/task"
	"tunneld/internal/wire"
	"tunneld/internal/wire/offload"
)

// branchBatch is how many packets a Branch is asked for at once.
const branchBatch = 32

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
		t.branch.Store(nil)
		return
	}
	t.branch.Store(&b)
	t.readBranch.Do(func() {
		t.tasks.Go(func(context.Context) { newSender(t, 0).run(newBatchReader(t.awaitBranch, branchBatch)) })
	})
	t.Wake()
}

// Wake says that the Branch, which had nothing to Read, now has.
func (t *Tunnel) Wake() { t.branchWake.Notify() }

// WriteLocal writes a Branch's packets to the Device, unfiltered.
func (t *Tunnel) WriteLocal(bufs [][]byte, offset int) (int, error) {
	return t.device.Write(bufs, offset)
}

func (t *Tunnel) awaitBranch(bufs [][]byte, sizes []int, offset int) (int, error) {
	for !t.closed() {
		if b := t.branch.Load(); b != nil {
			if n := (*b).Read(bufs, sizes, offset); n > 0 {
				return n, nil
			}
		}
		task.Wait(t.tasks.Context(), t.branchWake)
	}
	return 0, os.ErrClosed
}

// branchFor returns the Branch if it must be shown f's packets. A run is cut for it
// only where the Router says that it leads to a Branch.
func (t *Tunnel) branchFor(f *offload.Frame) Branch {
	b := t.branch.Load()
	if b == nil {
		return nil
	}
	if _, dst := wire.PacketAddrs(f.Packet); f.Count() > 1 && !t.router.Branched(dst) {
		return nil
	}
	return *b
}
