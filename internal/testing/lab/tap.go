//go:build linux

package lab

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Packet is an IP packet, or a batch that offloads have joined into one.
type Packet struct {
	Time     time.Time
	From, To netip.Addr
	Bytes    []byte // headers included
}

// A Tap records the packets that arrive at a host's Ethernet interfaces. One on
// the core sees all that travels between sites.
type Tap struct {
	// Stop ends the recording and returns it.
	Stop func() []Packet

	packets []Packet
	buffer  []byte
}

// Tap starts recording. Under heavy load it may miss packets.
func (h *Host) Tap() *Tap {
	t := h.lab.t
	t.Helper()
	var fd int
	h.Must(func() (err error) {
		all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(all))
		return os.NewSyscallError("socket", err)
	})
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20) // refused in a user namespace
	socket := os.NewFile(uintptr(fd), "tap")
	raw, err := socket.SyscallConn()
	check(t, err)

	tap := &Tap{buffer: make([]byte, 1<<16)}
	var reader sync.WaitGroup
	reader.Go(func() {
		_ = raw.Read(func(uintptr) bool { tap.drain(fd); return false }) // until the deadline
	})
	tap.Stop = sync.OnceValue(func() []Packet {
		defer socket.Close()
		_ = socket.SetReadDeadline(time.Now()) // fails only once closed
		reader.Wait()
		tap.drain(fd)
		return tap.packets
	})
	t.Cleanup(func() { tap.Stop() })
	return tap
}

func (t *Tap) drain(fd int) {
	for {
		n, from, err := unix.Recvfrom(fd, t.buffer, 0)
		if err != nil {
			return
		}
		link := from.(*unix.SockaddrLinklayer)
		if link.Hatype != unix.ARPHRD_ETHER || link.Pkttype != unix.PACKET_HOST {
			continue
		}
		switch b := bytes.Clone(t.buffer[:n]); {
		case n >= 20 && b[0]>>4 == 4:
			t.packets = append(t.packets, Packet{time.Now(), netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:])), b})
		case n >= 40 && b[0]>>4 == 6:
			t.packets = append(t.packets, Packet{time.Now(), netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:])), b})
		}
	}
}

// A probe is a ping of a size that nothing else on the wire has, even once it is
// wrapped: control messages are smaller and QUIC's full packets larger.
const (
	probeSize     = 900
	probeOverhead = 200
)

func (p Packet) isProbe() bool {
	return len(p.Bytes) > probeSize && len(p.Bytes) < probeSize+probeOverhead
}

// IsDirect judges on the wire, whatever the software claims, whether traffic
// from a to an overlay address of b takes a direct path. A ping must be
// answered, and must have crossed the core from site to site both ways; within
// one site, it must not have reached the core at all.
func (l *Lab) IsDirect(a, b *Host, overlay netip.Addr) bool {
	l.t.Helper()
	tap := l.Core.Tap()
	answered := a.PingSize(overlay, probeSize)
	probes := slices.DeleteFunc(tap.Stop(), func(p Packet) bool { return !p.isProbe() })
	if a.site == b.site {
		return answered && !slices.ContainsFunc(probes, func(p Packet) bool { return a.site.contains(p.From) })
	}
	crossed := func(from, to site) bool {
		return slices.ContainsFunc(probes, func(p Packet) bool { return from.contains(p.From) && to.contains(p.To) })
	}
	return answered && crossed(a.site, b.site) && crossed(b.site, a.site)
}
