package userspace

import (
	"context"
	"net"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"tunneld/internal/base/splice"
)

// accept takes a peer's SYN to a listener, or else to an exposed port.
func (s *Stack) accept(d *device, request *tcp.ForwarderRequest) {
	id := request.ID()
	if !s.greeting.Take(id.RemoteAddress, maxSourceHandshakes) {
		request.Complete(false) // the peer sends its SYN again
		return
	}
	greeted := sync.OnceFunc(func() { s.greeting.Give(id.RemoteAddress) })
	defer greeted()
	deliver := s.Listener(addrPort(id.LocalAddress, id.LocalPort))
	if deliver == nil {
		s.acceptExposed(d, request, greeted)
	} else if peer := d.answer(d.ctx, request); peer != nil {
		if err := deliver(peer); err != nil {
			splice.Abort(peer, err)
		}
	}
}

// acceptExposed answers only once the local service has, so that the peer sees a
// refusal as one.
func (s *Stack) acceptExposed(d *device, request *tcp.ForwarderRequest, greeted func()) {
	source := request.ID().RemoteAddress
	if !s.connected.Take(source, maxSourceInbound) {
		request.Complete(true)
		return
	}
	defer s.connected.Give(source)
	local, err := s.DialExposed(d.ctx, request.ID().LocalPort)
	if err != nil {
		request.Complete(true)
		return
	}
	peer := d.answer(d.ctx, request)
	greeted()
	if peer == nil {
		splice.Abort(local, net.ErrClosed)
		return
	}
	defer context.AfterFunc(d.ctx, func() { splice.Abort(local, net.ErrClosed) })()
	_ = splice.Join(peer, local.(splice.Conn)) // which tells both ends
}

// answer completes the handshake, or returns nil. It gives up when ctx ends.
func (d *device) answer(ctx context.Context, request *tcp.ForwarderRequest) *conn {
	id, queue := request.ID(), new(waiter.Queue)
	unwatch := context.AfterFunc(ctx, func() { queue.Notify(waiter.WritableEvents) }) // which ends the handshake
	endpoint, failure := request.CreateEndpoint(queue)
	unwatch()
	request.Complete(failure != nil)
	if failure != nil {
		return nil
	}
	return d.newConn(queue, endpoint, addrPort(id.RemoteAddress, id.RemotePort))
}
