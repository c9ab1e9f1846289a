package stream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"tunneld/identity"
	"tunneld/mux"
)

// The codes with which streams for users are aborted.
const (
	CodeRefused    = mux.CodeApplication + iota // nothing listens on the port
	CodeNoReceiver                              // nobody waits for files
)

// A Conn is a byte stream to a member, and a [net.Conn]. Its errors name the
// member and carry an [api.Code].
type Conn struct {
	streams       *Streams
	in, out       *mux.Stream // one duplex stream, or two one-way streams
	name          string
	local, remote netip.AddrPort
}

// Read returns [io.EOF] only if the other end finished writing.
func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.in.Read(b)
	return n, c.streams.Explain(c.name, err)
}

// Write blocks while the other end is a window behind.
func (c *Conn) Write(b []byte) (int, error) {
	n, err := c.out.Write(b)
	return n, c.streams.Explain(c.name, err)
}

// CloseWrite tells the other end that all has been written. Reading goes on.
func (c *Conn) CloseWrite() error { return c.streams.Explain(c.name, c.out.CloseWrite()) }

// Close does not block. What was written is still delivered.
func (c *Conn) Close() error { return errors.Join(c.out.Close(), c.in.Close()) }

// Abort closes c, and makes the other end fail with the reason.
func (c *Conn) Abort(reason error) {
	text := reason.Error()
	if c.streams.Tasks.Context().Err() != nil {
		text = "its tunnel went down"
	} else if failed, ok := errors.AsType[*net.OpError](reason); ok {
		text = "the program at that end broke the connection off"
		if !errors.Is(failed, syscall.ECONNRESET) {
			text += " (" + failed.Err.Error() + ")"
		}
	}
	c.out.Abort(mux.CodeFailed, text)
	c.in.Abort(mux.CodeFailed, text)
}

// Context ends when nothing more can be written, or earlier writes delivered.
func (c *Conn) Context() context.Context { return c.out.Context() }

// LocalAddr returns this node's virtual address.
func (c *Conn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

// RemoteAddr returns the member's virtual address.
func (c *Conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.in.SetReadDeadline(t) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }

// Peer returns the member at the other end.
func (c *Conn) Peer() (identity.ID, string) { return c.in.Peer(), c.name }
