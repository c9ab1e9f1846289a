package mux

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"tunneld/internal/base/task"
)

const (
	// closeTimeout bounds a Connection's Close. It is also how long a message
	// keeps an idle link from closing.
	closeTimeout = 5 * time.Second

	// A Connection reads this far ahead of Next, so that a peer's Close does not
	// wait for the application.
	inboxMessages = 256
	inboxBytes    = 1 << 20
)

// A Connection carries whole messages to and from one peer, in order. It ends
// with its link. It is safe for concurrent use.
type Connection interface {
	// RemoteAddr returns the peer's ID, or "" once closed.
	RemoteAddr() string
	// Send blocks until the message is sent. It returns io.EOF once closed, and
	// errTooLarge for a message over maxMessage.
	Send([]byte) error
	// Next blocks for one whole message. It returns io.EOF once closed; if the
	// peer closed, only after the messages that it had sent.
	Next() ([]byte, error)
	// Close is graceful: it blocks, within a limit, until the peer has what was
	// sent, and fails if that is not certain. It interrupts Send and Next.
	Close() error
}

type connection struct {
	stream  *Stream
	inbox   chan []byte
	queued  atomic.Int64 // bytes in inbox
	taken   task.Signal  // Next has made room
	closing atomic.Bool
	closed  chan struct{} // by this end
	done    chan struct{} // closed when receive has returned and err is set
	err     error
}

func newConnection(s *Stream) *connection {
	return &connection{
		stream: s,
		inbox:  make(chan []byte, inboxMessages),
		taken:  task.NewSignal(),
		closed: make(chan struct{}),
		done:   make(chan struct{}),
	}
}

func (c *connection) live() bool { return !c.closing.Load() && c.stream.ctx.Err() == nil }

// receive fills the inbox until the stream ends. It answers the peer's end with
// its own, which tells the peer that everything has arrived.
func (c *connection) receive() {
	defer close(c.done)
	defer close(c.inbox)
	defer c.stream.Close()
	for c.err == nil {
		var message []byte
		if message, c.err = c.stream.Next(); c.err == nil {
			c.err = c.enqueue(message)
		}
	}
}

func (c *connection) enqueue(message []byte) error {
	for len(c.inbox) == inboxMessages || c.queued.Load() > inboxBytes {
		select {
		case <-c.taken:
		case <-c.closed:
			return nil // nobody will read it
		case <-c.stream.ctx.Done():
			return ErrLinkLost
		}
	}
	c.queued.Add(int64(len(message)))
	c.inbox <- message
	return nil
}

func (c *connection) RemoteAddr() string {
	if !c.live() {
		return ""
	}
	return c.stream.Peer().String()
}

func (c *connection) Send(message []byte) error {
	if !c.live() {
		return io.EOF
	}
	c.stream.link.use(+1, 0)
	defer c.stream.link.use(-1, closeTimeout)
	err := c.stream.Send(message)
	if err != nil && !errors.Is(err, errTooLarge) {
		return io.EOF
	}
	return err
}

func (c *connection) Next() ([]byte, error) {
	select {
	case message, ok := <-c.inbox:
		if ok && !c.closing.Load() {
			c.queued.Add(-int64(len(message)))
			c.taken.Notify()
			return message, nil
		}
	case <-c.closed:
	}
	return nil, io.EOF
}

func (c *connection) Close() error {
	live := c.live()
	if c.closing.Swap(true) {
		<-c.done
		return nil
	}
	close(c.closed)
	c.stream.link.use(0, closeTimeout)
	limit := time.AfterFunc(closeTimeout, func() { c.stream.Abort(CodeClosed, "") })
	defer limit.Stop()
	// A Send in progress is cut short, and the peer discards that message.
	_ = c.stream.quic.SetWriteDeadline(time.Now())
	_ = c.stream.CloseWrite() // receive sees any failure too
	<-c.done
	if !live || errors.Is(c.err, io.EOF) || errors.Is(c.err, io.ErrUnexpectedEOF) || hasCode(c.err, CodeClosed) {
		return nil
	}
	return fmt.Errorf("%s did not confirm the last messages", c.stream.Peer().Short())
}
