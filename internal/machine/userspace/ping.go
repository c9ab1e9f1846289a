package userspace

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// maxPings is how many may wait for an answer. One source address may have a quarter.
	maxPings    = 1024
	pingTimeout = 5 * time.Second
	hopLimit    = 64
)

// CheckPing says why this process may not ping, and so cannot pass members' pings on.
func (*Stack) CheckPing() error {
	socket, err := icmp.ListenPacket("udp4", "")
	if err != nil {
		return err
	}
	return socket.Close()
}

// ping answers an echo request if its destination answers the same.
func (t *transit) ping(request packet) {
	release, ok := t.pings.take(request.from)
	if !ok {
		return
	}
	request = readPacket(bytes.Clone(request.whole))
	go func() {
		defer release()
		way := t.device.routes.find(request.to)
		to, err := way.destination(request.to)
		if err != nil || !echoes(way.ctx, to, request.payload) {
			return
		}
		var reply stack.PacketBufferList
		reply.PushBack(stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(echoReply(request))}))
		defer reply.DecRef()
		_, _ = t.link.WritePackets(reply) // a ping may be lost
	}()
}

// echoes sends an echo request by the kind of socket that needs no privilege.
func echoes(ctx context.Context, to netip.Addr, request []byte) bool {
	network, replyType := "udp6", byte(header.ICMPv6EchoReply)
	if to.Is4() {
		network, replyType = "udp4", byte(header.ICMPv4EchoReply)
	}
	socket, err := icmp.ListenPacket(network, "")
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	context.AfterFunc(ctx, func() { socket.Close() })
	if _, err := socket.WriteTo(request, &net.UDPAddr{IP: to.AsSlice()}); err != nil {
		return false
	}
	const sequence = 6 // the identifier before it is the system's to choose
	for reply := make([]byte, len(request)); ; {
		n, _, err := socket.ReadFrom(reply)
		if err != nil || n == len(request) && reply[0] == replyType && bytes.Equal(reply[sequence:], request[sequence:]) {
			return err == nil
		}
	}
}

func echoReply(request packet) []byte {
	from, to := addressOf(request.to), addressOf(request.from)
	if request.to.Is4() {
		message, ip := header.ICMPv4(request.payload), header.IPv4(make([]byte, header.IPv4MinimumSize))
		message.SetType(header.ICMPv4EchoReply)
		message.SetChecksum(header.ICMPv4Checksum(message, 0))
		ip.Encode(&header.IPv4Fields{TotalLength: uint16(len(ip) + len(message)), TTL: hopLimit, Protocol: uint8(request.protocol), SrcAddr: from, DstAddr: to})
		ip.SetChecksum(^ip.CalculateChecksum())
		return slices.Concat[[]byte](ip, message)
	}
	message, ip := header.ICMPv6(request.payload), header.IPv6(make([]byte, header.IPv6MinimumSize))
	message.SetType(header.ICMPv6EchoReply)
	message.SetChecksum(header.ICMPv6Checksum(header.ICMPv6ChecksumParams{Header: message, Src: from, Dst: to}))
	ip.Encode(&header.IPv6Fields{PayloadLength: uint16(len(message)), HopLimit: hopLimit, TransportProtocol: request.protocol, SrcAddr: from, DstAddr: to})
	return slices.Concat[[]byte](ip, message)
}
