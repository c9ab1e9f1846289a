package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"

	"tunneld/internal/base/datagram"
)

// associate relays a client's datagrams for as long as its connection lasts (RFC 1928, section 7).
// It takes them from the connection's address, and from the port that the client named, or
// else from the first to send.
func (s *server) associate(ctx context.Context, client conn, port uint16) error {
	local, remote := client.LocalAddr().(*net.TCPAddr), client.RemoteAddr().(*net.TCPAddr)
	socket, err := net.ListenUDP("udp", &net.UDPAddr{IP: local.IP, Zone: local.Zone})
	if err != nil {
		return errors.Join(err, replySOCKS(client, err))
	}
	a := &association{server: s, socket: socket, sender: netip.AddrPortFrom(remote.AddrPort().Addr().Unmap(), port)}
	var relaying sync.WaitGroup
	defer relaying.Wait()
	defer socket.Close()
	relaying.Go(func() { a.relay(ctx) })
	if err = writeSOCKS(client, socksSucceeded, socket.LocalAddr().(*net.UDPAddr).AddrPort()); err == nil {
		_, err = io.Copy(io.Discard, client)
	}
	return err
}

type association struct {
	*server
	socket *net.UDPConn
	sender netip.AddrPort // its port is 0 until the first datagram, if the client named none
}

// relay returns once the socket is closed, and every flow has ended.
func (a *association) relay(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	flows := datagram.Sorter[target]{Serve: func(to target, near datagram.Conn) { a.carry(ctx, to, near) }, Reply: a.reply}
	defer flows.Wait()
	defer cancel()
	for buffer := make([]byte, datagram.MaxSize); ; {
		n, from, err := a.socket.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		to, payload, ok := readDatagram(buffer[:n])
		if !ok || from.Addr().Unmap() != a.sender.Addr() {
			continue
		}
		if a.sender.Port() == 0 {
			a.sender = netip.AddrPortFrom(a.sender.Addr(), from.Port())
		}
		if from.Port() == a.sender.Port() {
			flows.Deliver(to, payload)
		}
	}
}

func (a *association) carry(ctx context.Context, to target, near datagram.Conn) {
	err := a.flows.Relay(ctx, a, near, func(ctx context.Context) (datagram.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return a.DialUDP(ctx, to.host, to.port)
	})
	if err != nil { // SOCKS has no way to tell the client
		a.Log.Debug("proxy dropped datagrams", "client", a.sender, "reason", err)
	}
}

// reply names the source as the client named it.
func (a *association) reply(from target, payload []byte) error {
	_, err := a.socket.WriteToUDPAddrPort(append(from.appendTo([]byte{0, 0, 0}), payload...), a.sender)
	return err
}

// readDatagram refuses fragments, as the RFC allows.
func readDatagram(b []byte) (to target, payload []byte, ok bool) {
	in := bytes.NewBuffer(b)
	f := &fields{in: in}
	fragment := f.bytes(3)[2]
	to, known := f.target()
	return to, in.Bytes(), known && f.err == nil && fragment == 0
}
