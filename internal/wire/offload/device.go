package offload

import "errors"

// ErrBadFrame is a Reader's error for a packet that the kernel's header does not describe.
var ErrBadFrame = errors.New("the interface gave a malformed packet")

// A Device is a network interface that moves frames.
type Device interface {
	// Queues is called once, and returns at least one. The packets of a flow keep to one of them.
	Queues() ([]Queue, error)
	// Runs says which runs a queue's Write takes.
	Runs() Runs
}

// Runs are the protocols whose packets may be joined.
type Runs struct{ TCP, UDP bool }

// A Queue has one reader and one writer at a time.
type Queue interface {
	Reader
	// Write may change the frame. That of a [Device] does not block.
	Write(Frame) error
}

// A Reader is a source of frames.
type Reader interface {
	// Read returns the next frame, which is the caller's to change until the next Read. If
	// none is ready and wait is false, the frame is empty. After the device has been
	// closed or taken away, the error is [os.ErrClosed].
	Read(wait bool) (Frame, error)
}
