package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"tunneld/internal/api"
	"tunneld/internal/base/datagram"
)

// maxSenders keeps a forward of UDP well within the streams that one user may have.
const maxSenders = 128

// forwardUDP gives each sender a flow of its own, so that replies find their way back.
func (a *app) forwardUDP(ctx context.Context, f forwarding, complain func(error)) error {
	listener, err := new(net.ListenConfig).ListenPacket(ctx, f.network("udp"), f.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another LISTEN", err)
	}
	socket := listener.(*net.UDPConn)
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	if err := a.reportForwarding(f, socket.LocalAddr()); err != nil {
		return err
	}
	dial := func(ctx context.Context) (datagram.Conn, error) {
		stream, _, err := api.DialUDP.Open(ctx, a.client(), f.DialRequest)
		return datagram.Framed{Conn: stream}, err
	}
	flows := datagram.Table[api.DialRequest]{Share: maxSenders}
	senders := datagram.Sorter[netip.AddrPort]{
		Serve: func(_ netip.AddrPort, sender datagram.Conn) { complain(flows.Relay(ctx, f.DialRequest, sender, dial)) },
		Reply: func(to netip.AddrPort, reply []byte) error {
			_, err := socket.WriteToUDPAddrPort(reply, to)
			return err
		},
	}
	defer senders.Wait()
	for buffer := make([]byte, datagram.MaxSize); ctx.Err() == nil; {
		if n, from, err := socket.ReadFromUDPAddrPort(buffer); err != nil {
			complain(err)
		} else {
			senders.Deliver(from, buffer[:n])
		}
	}
	return nil
}
