//go:build linux

package main

import (
	"bytes"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"tunneld/internal/testing/lab"
)

// membersPerPort share a socket, because a process may have fewer files than a crowd has members.
const membersPerPort = 32

// A datagramConn is what a countedConn needs of a [net.UDPConn].
type datagramConn interface {
	ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error)
	LocalAddr() net.Addr
	Close() error
}

// A sharedPort is one UDP port at many of a host's addresses.
type sharedPort struct {
	*net.UDPConn
	shares sync.Map // by netip.Addr
}

// A share is a sharedPort at one address.
type share struct {
	*sharedPort
	source []byte // the control message that sends from that address
	queue  chan arrival
	closed chan struct{}
}

type arrival struct {
	datagram []byte
	from     netip.AddrPort
}

func newSharedPort(host *lab.Host) (*sharedPort, error) {
	p := new(sharedPort)
	err := host.Do(func() (err error) {
		p.UDPConn, err = net.ListenUDP("udp4", nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	go p.sort()
	return p, ipv4.NewPacketConn(p.UDPConn).SetControlMessage(ipv4.FlagDst, true)
}

func (p *sharedPort) sort() {
	buffer, control := make([]byte, 2048), ipv4.NewControlMessage(ipv4.FlagDst)
	for {
		n, controlSize, _, from, err := p.ReadMsgUDPAddrPort(buffer, control)
		var m ipv4.ControlMessage
		if err != nil || m.Parse(control[:controlSize]) != nil {
			return
		}
		to, _ := netip.AddrFromSlice(m.Dst)
		if s, ok := p.shares.Load(to.Unmap()); ok {
			select {
			case s.(*share).queue <- arrival{bytes.Clone(buffer[:n]), from}:
			default:
			}
		}
	}
}

func (p *sharedPort) has(addr netip.Addr) bool {
	_, ok := p.shares.Load(addr)
	return ok
}

func (p *sharedPort) at(addr netip.Addr) *share {
	s := &share{p, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: addr.As4()}), make(chan arrival, 128), make(chan struct{})}
	p.shares.Store(addr, s)
	return s
}

func (s *share) ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error) {
	select {
	case a := <-s.queue:
		return copy(b, a.datagram), a.from, nil
	case <-s.closed:
		return 0, netip.AddrPort{}, net.ErrClosed
	}
}

func (s *share) WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error) {
	n, _, err := s.WriteMsgUDPAddrPort(b, s.source, to)
	return n, err
}

// Close leaves the port open for the other shares.
func (s *share) Close() error {
	close(s.closed)
	return nil
}
