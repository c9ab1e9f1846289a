package node

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/internal/api"
	"tunneld/mux"
)

// greetingTimeout bounds the messages that come before a stream's bytes.
const greetingTimeout = 15 * time.Second

// The codes with which streams for users are aborted.
const (
	codeRefused    = mux.CodeApplication + iota // nothing listens on the port
	codeNoReceiver                              // nobody waits for files
)

// A PeerConn is a byte stream to a member, and a [net.Conn]. Its errors name the
// member and carry an [api.Code].
type PeerConn struct {
	in, out       *mux.Stream // one duplex stream, or two one-way streams
	name          string
	local, remote netip.AddrPort
}

// Read returns [io.EOF] only if the other end finished writing.
func (c *PeerConn) Read(b []byte) (int, error) {
	n, err := c.in.Read(b)
	return n, streamError(c.name, err)
}

// Write blocks while the other end is a window behind.
func (c *PeerConn) Write(b []byte) (int, error) {
	n, err := c.out.Write(b)
	return n, streamError(c.name, err)
}

// CloseWrite tells the other end that all has been written. Reading goes on.
func (c *PeerConn) CloseWrite() error { return streamError(c.name, c.out.CloseWrite()) }

// Close does not block. What was written is still delivered.
func (c *PeerConn) Close() error { return errors.Join(c.out.Close(), c.in.Close()) }

// Abort closes c, and makes the other end fail with the reason.
func (c *PeerConn) Abort(reason error) {
	c.out.Abort(mux.CodeFailed, reason.Error())
	c.in.Abort(mux.CodeFailed, reason.Error())
}

// Context ends when nothing more can be written, or earlier writes delivered.
func (c *PeerConn) Context() context.Context { return c.out.Context() }

// LocalAddr returns this node's virtual address.
func (c *PeerConn) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

// RemoteAddr returns the member's virtual address.
func (c *PeerConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

// SetDeadline implements [net.Conn].
func (c *PeerConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn].
func (c *PeerConn) SetReadDeadline(t time.Time) error { return c.in.SetReadDeadline(t) }

// SetWriteDeadline implements [net.Conn].
func (c *PeerConn) SetWriteDeadline(t time.Time) error { return c.out.SetWriteDeadline(t) }

// streamError words what became of a stream to the member called name.
func streamError(name string, err error) error {
	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if e, ok := errors.AsType[*mux.Error](err); ok {
		code := api.CodeFailed
		switch e.Code {
		case mux.CodeDenied:
			code = api.CodePolicy
		case codeRefused:
			code = api.CodeRefused
		case codeNoReceiver:
			code = api.CodeNoReceiver
		}
		return api.Errorf(code, "%s: %v", name, e)
	}
	switch {
	case errors.Is(err, mux.ErrUnreachable):
		return api.Errorf(api.CodeOffline, "%s is offline, or cannot be reached; see `tunneld status`", name)
	case errors.Is(err, mux.ErrLinkLost):
		return api.Errorf(api.CodeOffline, "%s: %v", name, err)
	}
	return err
}

func sendGreeting(s *mux.Stream, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return s.Send(data)
}

// readGreeting closes s if ctx ends first.
func readGreeting(ctx context.Context, s *mux.Stream, m proto.Message) error {
	defer context.AfterFunc(ctx, func() { s.Close() })()
	_ = s.SetReadDeadline(time.Now().Add(greetingTimeout)) // fails only on a dead stream
	data, err := s.NextWithin(maxPetition)
	_ = s.SetReadDeadline(time.Time{})
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return mux.ErrUnreachable
	case errors.Is(err, io.EOF), err == nil && proto.Unmarshal(data, m) != nil:
		return &mux.Error{Code: mux.CodeProtocol}
	}
	return err
}
