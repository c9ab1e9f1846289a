package tun

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
	"tunneld/internal/wire/offload"
)

const (
	headerSize = len(offload.Header{})
	// readSize holds the kernel's header and the longest run of IPv6.
	readSize = headerSize + 40 + 1<<16
)

func parseFrame(read []byte, offloads bool) (offload.Frame, error) {
	if !offloads {
		return offload.Frame{Packet: read}, nil
	}
	if len(read) > headerSize {
		if f, ok := offload.FromKernel((*offload.Header)(read), read[headerSize:]); ok {
			return f, nil
		}
	}
	return offload.Frame{}, offload.ErrBadFrame
}

// A queue reads one descriptor of the interface, and writes to one.
type queue struct {
	*writer
	source *nonblock.Source
	buffer []byte
	size   int // of the latest read
}

// newQueue takes over in, even if it fails.
func newQueue(in int, out *os.File, offloads bool) (q *queue, err error) {
	q = &queue{writer: newWriter(out, offloads), buffer: make([]byte, readSize)}
	q.source, err = nonblock.NewSource(in, q.read)
	return q, err
}

func (q *queue) Read(wait bool) (offload.Frame, error) {
	switch errno, err := q.source.Read(wait); {
	case err != nil || errno == unix.EBADFD:
		return offload.Frame{}, os.ErrClosed
	case errno == unix.EAGAIN:
		return offload.Frame{}, nil
	case errno != 0:
		return offload.Frame{}, errno
	}
	return parseFrame(q.buffer[:min(q.size, readSize)], q.offloads)
}

func (q *queue) read(mode nonblock.Mode, fd int) (errno unix.Errno) {
	q.size, errno = mode.Call(unix.SYS_READ, fd, unsafe.Pointer(&q.buffer[0]), readSize)
	return errno
}

// A writer goes by a file's Control, since its Write would make the queues take turns.
type writer struct {
	out      syscall.RawConn
	offloads bool

	// The Write in progress.
	try    func(fd uintptr) // attempt, bound once so that Write does not allocate
	header offload.Header
	packet []byte
	errno  unix.Errno
}

func newWriter(out *os.File, offloads bool) *writer {
	w := &writer{offloads: offloads}
	w.out, _ = out.SyscallConn() // fails only for a nil file
	w.try = w.attempt
	return w
}

func (w *writer) Write(f offload.Frame) error {
	if w.offloads {
		return w.write(f.ToKernel(), f.Packet)
	}
	for packet := range f.Cut(true) {
		if err := w.write(offload.Header{}, packet); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) write(h offload.Header, packet []byte) error {
	w.header, w.packet = h, packet
	switch err := w.out.Control(w.try); {
	case err != nil || w.errno == unix.EBADFD:
		return os.ErrClosed
	case w.errno != 0:
		return w.errno
	}
	return nil
}

func (w *writer) attempt(fd uintptr) {
	parts := [...]unix.Iovec{{Base: &w.header[0]}, {Base: &w.packet[0]}}
	if w.offloads {
		parts[0].SetLen(headerSize)
	}
	parts[1].SetLen(len(w.packet))
	_, w.errno = nonblock.ForSize(len(w.packet)).Call(unix.SYS_WRITEV, int(fd), unsafe.Pointer(&parts), len(parts))
}
