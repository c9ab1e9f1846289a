package tun

import (
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/machine/nonblock"
	"tunneld/internal/wire"
)

// A Read goes on until the kernel has no more, or it has this much.
const (
	batchPackets = 64
	batchBytes   = 48 << 10
)

// A batcher reads a device with offloads. wireguard's own Read takes one packet
// at a time, so small packets never form a batch, and it cuts every train.
type batcher struct {
	wgtun.Device
	raw   syscall.RawConn
	whole atomic.Pointer[func(packet []byte) bool]

	// The Read in progress.
	bufs      [][]byte
	sizes     []int
	offset, n int
	err       error
	cutter    cutter
	streak    nonblock.Streak
	tryRead   func(fd uintptr) bool // drain, bound once so that Read does not allocate

	lone loneWriter
}

func newBatcher(device wgtun.Device) *batcher {
	b := &batcher{Device: device}
	b.raw, _ = device.File().SyscallConn() // fails only for a nil file
	b.tryRead, b.lone.try = b.drain, b.lone.attempt
	return b
}

func (b *batcher) carryTrains(whole func(packet []byte) bool) { b.whole.Store(&whole) }

func (b *batcher) BatchSize() int { return batchPackets }

// Read reads in place, which takes room for the kernel's header and for a train.
func (b *batcher) Read(bufs [][]byte, sizes []int, offset int) (int, error) {
	if offset < vnetHeaderSize || len(bufs[0]) < offset+wire.MaxTrain {
		return b.Device.Read(bufs, sizes, offset)
	}
	b.bufs, b.sizes, b.offset, b.n, b.err = bufs, sizes, offset, 0, nil
	switch err := b.raw.Read(b.tryRead); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, err
	case err != nil || errors.Is(b.err, unix.EBADFD):
		return 0, os.ErrClosed
	case b.n == 0:
		return 0, b.err
	}
	return b.n, nil
}

// drain reports whether Read is done.
func (b *batcher) drain(fd uintptr) bool {
	for total := 0; b.n < len(b.bufs) && total < batchBytes; {
		buf := b.bufs[b.n]
		var size int
		if len(b.cutter.body) > 0 {
			size = b.cutter.next(buf[b.offset:])
		} else {
			frame := buf[b.offset-vnetHeaderSize:]
			n, errno := b.streak.Mode().Call(unix.SYS_READ, int(fd), unsafe.Pointer(&frame[0]), len(frame))
			b.streak.Note(errno)
			if errno == unix.EAGAIN {
				return b.n > 0
			}
			if errno != 0 {
				b.err = errno
				return true
			}
			size = b.take(frame[:min(n, len(frame))])
		}
		if size > 0 {
			b.sizes[b.n] = size
			b.n++
			total += size
		}
	}
	return true
}

// take finishes a packet in place and returns its size, or 0 if it is left to the cutter.
func (b *batcher) take(frame []byte) int {
	if len(frame) <= vnetHeaderSize {
		return 0
	}
	h, packet := readVnetHeader(frame), frame[vnetHeaderSize:]
	whole := b.whole.Load()
	switch {
	case h.kind == kindPlain:
		if h.flags&needsChecksum != 0 && !h.finishChecksum(packet) {
			return 0
		}
	case h.fitsTrain(packet) && whole != nil && (*whole)(packet):
		h.makeTrain(packet)
	default:
		b.cutter.load(h, packet)
		return 0
	}
	return len(packet)
}

// Write hands trains and lone packets to the kernel as they are, and leaves
// runs of packets for wireguard's device to coalesce.
func (b *batcher) Write(bufs [][]byte, offset int) (total int, err error) {
	for len(bufs) > 0 {
		n, count := 0, 0
		for count < len(bufs) && len(bufs[count])-offset < wire.MinTrain {
			count++
		}
		var failure error
		switch {
		case count == 0:
			if h, ok := openTrain(bufs[0][offset:]); ok {
				n, failure = b.lone.write(b.raw, h, bufs[0][offset-vnetHeaderSize:])
			}
		case count == 1 && offset >= vnetHeaderSize:
			n, failure = b.lone.write(b.raw, vnetHeader{kind: kindPlain}, bufs[0][offset-vnetHeaderSize:])
		default:
			n, failure = b.Device.Write(bufs[:count], offset)
		}
		if failure != nil {
			err = failure
		}
		bufs, total = bufs[max(count, 1):], total+n
	}
	return total, err
}
