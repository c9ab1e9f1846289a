// Package datagram relays flows of datagrams between sockets. UDP has no end of its
// own, so a flow lasts until it falls silent or a newer one needs its place.
package datagram

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// MaxSize is more than any UDP datagram holds.
	MaxSize = 1<<16 - 1
	// IdleTimeout is how long a flow may be silent, as in a NAT (RFC 4787, section 4.3).
	IdleTimeout = 2 * time.Minute

	// MaxFlows is how many flows a Table holds.
	MaxFlows = 1024
	// MaxShare is how many of them may be one party's.
	MaxShare = 256
)

// A Conn moves one datagram with each Read or Write. Close interrupts both.
type Conn = io.ReadWriteCloser

// A Waiter is a Conn that needs no buffer while it is silent, as most flows are for most of their time.
type Waiter interface {
	// Wait returns once Read is unlikely to block, or with the error that Read would have had.
	Wait() error
}

var buffers = sync.Pool{New: func() any { return new([MaxSize]byte) }}

// A Table bounds the flows of several parties. The zero value is ready, and safe
// for concurrent use.
type Table[Party comparable] struct {
	Share int // one party's; 0 is MaxShare

	mu    sync.Mutex
	flows map[*flow]Party
}

type flow struct {
	heard atomic.Pointer[time.Time]
	end   context.CancelFunc
}

func (f *flow) touch()                 { f.heard.Store(new(time.Now())) }
func (f *flow) silence() time.Duration { return time.Since(*f.heard.Load()) }

// quieter returns whichever has been silent for longer. The first may be nil.
func quieter(a, b *flow) *flow {
	if a == nil || b.heard.Load().Before(*a.heard.Load()) {
		return b
	}
	return a
}

// add makes room by ending the quietest flow: the party's own, if it has its share.
func (t *Table[Party]) add(party Party, added *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var held int
	var own, overall *flow
	for f, owner := range t.flows {
		if overall = quieter(overall, f); owner == party {
			held, own = held+1, quieter(own, f)
		}
	}
	switch {
	case held >= cmp.Or(t.Share, MaxShare):
		own.end()
		delete(t.flows, own)
	case len(t.flows) >= MaxFlows:
		overall.end()
		delete(t.flows, overall)
	case t.flows == nil:
		t.flows = map[*flow]Party{}
	}
	t.flows[added] = party
}

func (t *Table[Party]) remove(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.flows, f)
}

// Relay copies each way between near and what dial returns, until the flow or ctx
// ends, and closes both. It returns the failure that ended the flow, if one did.
func (t *Table[Party]) Relay(ctx context.Context, party Party, near Conn, dial func(context.Context) (Conn, error)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var pumps sync.WaitGroup
	defer pumps.Wait()
	defer near.Close()
	f := &flow{end: func() { fail(nil) }}
	f.touch()
	t.add(party, f)
	defer t.remove(f)
	far, err := dial(ctx)
	if err != nil {
		return err
	}
	defer far.Close()
	pumps.Go(func() { fail(f.pump(near, far)) })
	pumps.Go(func() { fail(f.pump(far, near)) })
	for ctx.Err() == nil && f.silence() < IdleTimeout {
		select {
		case <-ctx.Done():
		case <-time.After(IdleTimeout - f.silence()):
		}
	}
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) && !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (f *flow) pump(from, to Conn) error {
	for {
		if err := f.pass(from, to); err != nil && !losesOne(err) {
			return err
		}
	}
}

// pass moves one datagram.
func (f *flow) pass(from, to Conn) error {
	if w, ok := from.(Waiter); ok {
		if err := w.Wait(); err != nil {
			return err
		}
	}
	buffer := buffers.Get().(*[MaxSize]byte)
	defer buffers.Put(buffer)
	n, err := from.Read(buffer[:])
	if err != nil {
		return err
	}
	f.touch()
	_, err = to.Write(buffer[:n])
	return err
}

// losesOne reports whether an error costs a datagram, and not the flow. A service that
// restarts should find its client at the same port.
func losesOne(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EMSGSIZE) || errors.Is(err, syscall.ENOBUFS)
}
