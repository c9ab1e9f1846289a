// Package member makes a Go program a member of a tunneld session, with no daemon,
// root or network interface.
//
// [Join] or [Host] returns a [Member], whose Listen, ListenPacket and Dial work as
// those of package net do. Between programs that use this package there are also
// streams under method names of their own, and a [Connection] for messages. The
// session's policy applies to all of it.
package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/forward/proxy"
	"tunneld/internal/machine/userspace"
	"tunneld/internal/node"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// drainTimeout is how long Close waits for peers to take what was written over TCP.
const drainTimeout = 2 * time.Second

// Errors that calls may wrap, beside those of packages net and syscall.
var (
	// ErrDenied means that the session's policy does not allow the call.
	ErrDenied = proxy.ErrDenied
	// ErrRemoved means that the host has removed this member.
	ErrRemoved = errors.New("this member was removed from the session; join again with a new invite")
)

// A Member is a program's place in a session. It is safe for concurrent use, and a
// process may have many.
type Member struct {
	cfg   Config
	state *state
	stack userspace.Stack
	web   *http.Transport

	node atomic.Pointer[running] // replaced, under mu, if the member gets other addresses

	mu       sync.Mutex
	handlers map[mux.Header]func(*Stream) error
	arrivals map[identity.ID]Connection // not yet accepted
	arrived  task.Signal

	ctx      context.Context // its cause is Err
	end      context.CancelCauseFunc
	done     chan struct{} // closed once closeErr is set
	closeErr error
}

// running is a node, with what the program has added to it.
type running struct {
	*node.Node
	connections mux.ConnectionManager
	self        roster.Member // as it came up
}

func (r *running) close() error {
	_ = r.connections.Close() // whoever needs a confirmation closes the Connection first
	return r.Close()
}

// start opens the state, and runs the node that up returns.
func start(cfg Config, up func(*Member) (*node.Node, error)) (_ *Member, err error) {
	m := &Member{
		cfg: cfg.withDefaults(), handlers: map[mux.Header]func(*Stream) error{},
		arrivals: map[identity.ID]Connection{}, arrived: task.NewSignal(), done: make(chan struct{}),
	}
	if m.state, err = openState(cfg); err != nil {
		return nil, err
	}
	n, err := up(m)
	if err != nil {
		return nil, errors.Join(err, m.state.close())
	}
	m.ctx, m.end = context.WithCancelCause(context.Background())
	m.web = &http.Transport{DialContext: m.Dial, ForceAttemptHTTP2: true, IdleConnTimeout: idleHTTP}
	m.adopt(n)
	go func() {
		defer close(m.done)
		m.end(m.supervise())
		m.closeErr = m.shutDown()
	}()
	return m, nil
}

// adopt makes n the member's node.
func (m *Member) adopt(n *node.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := &running{Node: n, self: ledger.Me(n.Roster)}
	r.connections = n.Transport.Mux.Connections(connectionMethod, m.admit(r), m.arrive)
	for header, handler := range m.handlers {
		m.serve(r, header, handler)
	}
	m.node.Store(r)
}

// supervise replaces each node that the roster outdates, and returns why there is no next.
func (m *Member) supervise() error {
	for task.Wait(m.ctx, m.node.Load().Standing.Outdated()) {
		if err := m.node.Load().close(); err != nil {
			m.cfg.Log.Warn("the last node left something behind", "reason", err)
		}
		n, err := m.resume()
		if err != nil {
			m.cfg.Log.Warn("down", "reason", err)
			return err
		}
		m.adopt(n)
	}
	return nil
}

func (m *Member) shutDown() (err error) {
	r := m.node.Load()
	m.web.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	m.stack.Shutdown(ctx)
	if !m.cfg.Ephemeral {
		return errors.Join(r.close(), m.state.close())
	}
	_ = r.connections.Close() // as in close, but before leaving ends their links
	if !ledger.Hosting(r.Roster) && !r.Standing.Leave(context.Background()) {
		err = fmt.Errorf("the host could not be told that %s has left; remove it there with `tunneld members remove %[1]s`", m.Self().Name)
	}
	return errors.Join(err, r.Close(), m.state.Forget(), m.state.close())
}

// up returns the node, unless the member has ended.
func (m *Member) up() (*running, error) { return m.node.Load(), m.Err() }

// Close closes the member's listeners, sockets and streams, and frees its ports and
// its Dir. An ephemeral member leaves the session, and any other stays in it. Close
// does not wait for the program's handlers, so one of them may call it.
func (m *Member) Close() error {
	m.end(net.ErrClosed)
	<-m.done
	return m.closeErr
}

// Done is closed once the member has ended and freed all that it held, whether by
// Close or because it cannot go on.
func (m *Member) Done() <-chan struct{} { return m.done }

// Err is nil while the member runs. Then it is [net.ErrClosed] after Close,
// [ErrRemoved], or whatever else ended it.
func (m *Member) Err() error { return context.Cause(m.ctx) }

// explain puts the member's end, if that has come, in place of an error that it caused.
func (m *Member) explain(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*mux.Error](err); ok && refusal.Code == mux.CodeDenied {
		return denial{err}
	}
	return cmp.Or(m.Err(), err)
}

// A denial is ErrDenied in a peer's words.
type denial struct{ error }

func (denial) Is(target error) bool { return target == ErrDenied }
