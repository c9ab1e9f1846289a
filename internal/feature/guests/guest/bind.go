package guest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"sync"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
)

// A bind is WireGuard's view of one underlay socket. WireGuard keeps Send from
// overlapping Open and Close.
type bind struct {
	*Gateway
	checker device.CookieChecker
	inUse   func(index uint32) bool
	socket  underlay.Conn // nil while closed

	mu    sync.Mutex
	batch []byte
}

func (b *bind) Open(port uint16) ([]conn.ReceiveFunc, uint16, error) {
	socket, err := b.cfg.Network.Listen(port)
	if err != nil {
		return nil, 0, err
	}
	b.socket = socket
	r := &receiver{bind: b, socket: socket, buf: make([]byte, underlay.ReadSize)}
	return []conn.ReceiveFunc{r.receive}, socket.Port(), nil
}

func (b *bind) Close() (err error) {
	if b.socket != nil {
		err, b.socket = b.socket.Close(), nil
	}
	return err
}

func (*bind) SetMark(uint32) error { return nil }
func (*bind) BatchSize() int       { return batchSize }

func (*bind) ParseEndpoint(text string) (conn.Endpoint, error) {
	addr, err := netip.ParseAddrPort(text)
	return &conn.StdNetEndpoint{AddrPort: addr}, err
}

// Send writes each run of datagrams of one size as a batch.
func (b *bind) Send(datagrams [][]byte, to conn.Endpoint) (err error) {
	if b.socket == nil {
		return net.ErrClosed
	}
	if datagrams[0][0] == device.MessageResponseType {
		b.cfg.Shook()
	}
	if last := datagrams[len(datagrams)-1]; last[0] == device.MessageTransportType {
		defer b.outbound.HandOver(last).Done()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(datagrams) > 0 {
		segment := len(datagrams[0])
		b.batch = b.batch[:0]
		for len(datagrams) > 0 && len(datagrams[0]) == segment && len(b.batch)+segment <= underlay.MaxBatch {
			b.batch, datagrams = append(b.batch, datagrams[0]...), datagrams[1:]
		}
		if failure := b.socket.Write(b.batch, segment, to.(*conn.StdNetEndpoint).AddrPort); failure != nil {
			err = failure
		}
	}
	return err
}

// admits keeps strangers' datagrams out of WireGuard's queues, where each would
// take 64 KiB.
func (b *bind) admits(datagram []byte) bool {
	if len(datagram) < device.MessageKeepaliveSize {
		return false
	}
	switch binary.LittleEndian.Uint32(datagram) {
	case device.MessageInitiationType:
		return len(datagram) == device.MessageInitiationSize && b.checker.CheckMAC1(datagram)
	case device.MessageResponseType:
		return len(datagram) == device.MessageResponseSize && b.checker.CheckMAC1(datagram)
	case device.MessageCookieReplyType, device.MessageTransportType:
		return b.inUse(binary.LittleEndian.Uint32(datagram[device.MessageTransportOffsetReceiver:]))
	}
	return false
}

// A receiver deals a socket's batches out, which may be larger than WireGuard's.
type receiver struct {
	*bind
	socket    underlay.Conn
	buf, rest []byte
	segment   int
	from      *conn.StdNetEndpoint
}

func (r *receiver) receive(bufs [][]byte, sizes []int, from []conn.Endpoint) (n int, err error) {
	r.inbound.Wait()
	if len(r.rest) == 0 {
		size, segment, addr, err := r.socket.Read(r.buf)
		if err != nil {
			return 0, err
		}
		r.rest, r.segment = r.buf[:size], max(segment, 1)
		if r.from == nil || r.from.AddrPort != addr {
			r.from = &conn.StdNetEndpoint{AddrPort: addr}
		}
	}
	var last []byte
	packets := 0
	for n < len(bufs) && len(r.rest) > 0 {
		datagram := r.rest[:min(r.segment, len(r.rest))]
		if r.rest = r.rest[len(datagram):]; !r.admits(datagram) {
			r.cfg.Counters.Drop(tally.UnknownSender, 1)
			continue
		}
		sizes[n], from[n] = copy(bufs[n], datagram), r.from
		if datagram[0] == device.MessageTransportType && len(datagram) > device.MessageKeepaliveSize {
			packets, last = packets+1, bufs[n][:sizes[n]]
		}
		n++
	}
	if packets > 0 {
		r.inbound.Enter(packets, last)
	}
	return n, nil
}
