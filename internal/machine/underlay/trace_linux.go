package underlay

import (
	"context"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
)

const (
	maxTraceHops = 32
	// traceSlice is how often a Trace that waits looks at its context.
	traceSlice = 20 * time.Millisecond

	icmpTimeExceeded  = 11
	icmp6TimeExceeded = 3
)

// Trace sends every probe at once, each from a socket of its own: a router need
// quote no more of a probe than its ports.
func (s *system) Trace(ctx context.Context, to netip.AddrPort, hops int) []netip.Addr {
	var probes []unix.PollFd // poll always reports errors, so they ask for no event
	for ttl := 1; ttl <= min(hops, maxTraceHops); ttl++ {
		fd, err := udpSocket(familyOf(to.Addr()))
		if err != nil {
			break
		}
		defer func() { _ = unix.Close(fd) }()
		setOption(fd, unix.SOL_IP, unix.IP_RECVERR, 1)
		setOption(fd, unix.SOL_IPV6, unix.IPV6_RECVERR, 1)
		m := message{peer: sockaddrOf(to)}
		m.setTTL(ttl, to.Addr())
		if m.send(fd, []byte{0}) != 0 {
			break
		}
		probes = append(probes, unix.PollFd{Fd: int32(fd)})
	}
	ctx, cancel := context.WithTimeout(ctx, TraceTimeout)
	defer cancel()
	return awaitRouters(ctx, probes)
}

func awaitRouters(ctx context.Context, probes []unix.PollFd) []netip.Addr {
	routers := make([]netip.Addr, len(probes))
	for ctx.Err() == nil && slices.Contains(routers, netip.Addr{}) {
		_, _ = unix.Poll(probes[:len(routers)], int(traceSlice.Milliseconds()))
		for i := 0; i < len(routers); i++ {
			if probes[i].Revents == 0 {
				continue
			}
			routers[i] = expiredAt(int(probes[i].Fd))
			probes[i] = unix.PollFd{Fd: -1}
			if !routers[i].IsValid() { // the probe arrived, or was refused
				routers = routers[:i]
			} else if Public(routers[i]) {
				routers = routers[:i+1]
			}
		}
	}
	for len(routers) > 0 && !routers[len(routers)-1].IsValid() {
		routers = routers[:len(routers)-1]
	}
	return routers
}

// expiredAt reads a socket's queued error, and returns who sent it if it says
// that the TTL ran out.
func expiredAt(fd int) netip.Addr {
	var m message
	if _, errno := m.receive(nonblock.Ordinary, fd, nil, unix.MSG_ERRQUEUE); errno != 0 {
		return netip.Addr{}
	}
	report, expired := m.find(unix.SOL_IP, unix.IP_RECVERR), byte(icmpTimeExceeded)
	if report == nil {
		report, expired = m.find(unix.SOL_IPV6, unix.IPV6_RECVERR), icmp6TimeExceeded
	}
	var header unix.SockExtendedErr
	if len(report) < int(unsafe.Sizeof(header)) || report[unsafe.Offsetof(header.Type)] != expired {
		return netip.Addr{}
	}
	var offender sockaddr
	copy(offender[:], report[unsafe.Sizeof(header):])
	return offender.addrPort().Addr()
}
