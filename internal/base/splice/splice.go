// Package splice joins two byte streams end to end, keeping the difference
// between a half-close, a close and a failure.
package splice

import (
	"context"
	"errors"
	"io"
	"sync"
)

// A Conn is a byte stream with half-close. Close interrupts Read and Write, and
// still delivers what was written.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Abort closes c so that its other end sees a failure, and so does not take
// what it has read for the whole. The reason goes along if c can carry one.
func Abort(c io.Closer, reason error) {
	switch c := c.(type) {
	case interface{ Abort(error) }:
		c.Abort(reason)
	case interface{ SetLinger(int) error }:
		_ = c.SetLinger(0) // fails only once closed
	}
	c.Close()
}

// Join copies each way until both have ended, and closes a and then b. It reads
// no faster than it can write. A failure to read one aborts the other, and is
// returned. When one stops taking data, what it has sent is still delivered.
//
// A Conn may have a method Context, whose result ends when its other end has
// gone. Join then does not need a failed write to learn of that.
func Join(a, b Conn) (failure error) {
	var ended sync.Once
	end := func(to Conn, err error) {
		ended.Do(func() {
			if failure = err; err != nil {
				Abort(to, err)
			}
			a.Close()
			b.Close()
		})
	}
	var pumps sync.WaitGroup
	aOver, bOver := make(chan struct{}), make(chan struct{})
	pump := func(from, to Conn, over, reverseOver chan struct{}) {
		delivered, err := carry(from, to)
		if err != nil {
			end(to, err)
		}
		close(over)
		var left <-chan struct{}
		if delivered {
			left = gone(from)
		} else { // from may not read until it has finished writing
			pumps.Go(func() { _, _ = io.Copy(io.Discard, from) })
		}
		select {
		case <-reverseOver:
		case <-left:
		}
		end(to, nil)
	}
	pumps.Go(func() { pump(a, b, aOver, bOver) })
	pumps.Go(func() { pump(b, a, bOver, aOver) })
	pumps.Wait()
	return failure
}

// carry copies one way, and reports whether to took everything. The error is
// from's; one of to's shows when it is read.
func carry(from, to Conn) (delivered bool, _ error) {
	b := buffer{small: make([]byte, smallSize)}
	defer b.shrink()
	for room := b.small; ; {
		n, err := from.Read(room)
		if n > 0 {
			if _, err := to.Write(room[:n]); err != nil {
				return false, nil
			}
		}
		if errors.Is(err, io.EOF) {
			return to.CloseWrite() == nil, nil
		} else if err != nil {
			return false, err
		}
		room = b.after(n)
	}
}

func gone(c Conn) <-chan struct{} {
	if c, ok := c.(interface{ Context() context.Context }); ok {
		return c.Context().Done()
	}
	return nil
}
