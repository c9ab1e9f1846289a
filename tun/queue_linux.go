package tun

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
	"tunneld/internal/wire/offload"
)

// readSize holds the kernel's header and the longest run of IPv6.
const readSize = len(offload.Header{}) + 40 + 1<<16

var errBadFrame = errors.New("the kernel gave a packet that its own header does not describe")

// A queue reads one descriptor of the interface, and writes to one.
type queue struct {
	in, out  syscall.RawConn
	offloads bool

	// The Read in progress. Its function is bound once, so that Read does not allocate.
	read struct {
		try    func(fd uintptr) bool
		buffer []byte
		wait   bool
		size   int
		errno  unix.Errno
		streak nonblock.Streak
	}
	// The Write in progress.
	write struct {
		try    func(fd uintptr)
		header offload.Header
		packet []byte
		errno  unix.Errno
	}
}

func newQueue(in, out *os.File, offloads bool) *queue {
	q := &queue{offloads: offloads}
	q.in, _ = in.SyscallConn() // fails only for a nil file
	q.out, _ = out.SyscallConn()
	q.read.try, q.read.buffer, q.write.try = q.tryRead, make([]byte, readSize), q.tryWrite
	return q
}

func (q *queue) Read(wait bool) (offload.Frame, error) {
	r := &q.read
	r.wait = wait
	switch err := q.in.Read(r.try); {
	case err != nil || r.errno == unix.EBADFD:
		return offload.Frame{}, os.ErrClosed
	case r.errno == unix.EAGAIN:
		return offload.Frame{}, nil
	case r.errno != 0:
		return offload.Frame{}, r.errno
	}
	frame := r.buffer[:min(r.size, readSize)]
	if !q.offloads {
		return offload.Frame{Packet: frame}, nil
	}
	if f, ok := offload.FromKernel((*offload.Header)(frame), frame[len(offload.Header{}):]); ok {
		return f, nil
	}
	return offload.Frame{}, errBadFrame
}

func (q *queue) tryRead(fd uintptr) (done bool) {
	r := &q.read
	r.size, r.errno = r.streak.Mode().Call(unix.SYS_READ, int(fd), unsafe.Pointer(&r.buffer[0]), readSize)
	r.streak.Note(r.errno)
	return r.errno != unix.EAGAIN || !r.wait
}

func (q *queue) Write(f offload.Frame) error {
	if q.offloads {
		return q.writePacket(f.ToKernel(), f.Packet)
	}
	for packet := range f.Cut(true) {
		if err := q.writePacket(offload.Header{}, packet); err != nil {
			return err
		}
	}
	return nil
}

// writePacket goes by Control, since a file's Write would make the queues take turns.
func (q *queue) writePacket(h offload.Header, packet []byte) error {
	w := &q.write
	w.header, w.packet = h, packet
	switch err := q.out.Control(w.try); {
	case err != nil || w.errno == unix.EBADFD:
		return os.ErrClosed
	case w.errno != 0:
		return w.errno
	}
	return nil
}

func (q *queue) tryWrite(fd uintptr) {
	w := &q.write
	parts := [...]unix.Iovec{{Base: &w.header[0]}, {Base: &w.packet[0]}}
	if q.offloads {
		parts[0].SetLen(len(w.header))
	}
	parts[1].SetLen(len(w.packet))
	_, w.errno = nonblock.ForSize(len(w.packet)).Call(unix.SYS_WRITEV, int(fd), unsafe.Pointer(&parts), len(parts))
}
