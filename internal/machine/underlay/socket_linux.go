package underlay

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"tunneld/internal/base/fwmark"
	"tunneld/internal/machine/nonblock"
)

// setOption sets an option that we can do without: it may need a privilege, a
// newer kernel or the other family.
func setOption(fd, level, name, value int) (ok bool) {
	return unix.SetsockoptInt(fd, level, name, value) == nil
}

func mark(fd int) { setOption(fd, unix.SOL_SOCKET, unix.SO_MARK, int(fwmark.Current())) }

func markSocket(_, _ string, c syscall.RawConn) error {
	return c.Control(func(fd uintptr) { mark(int(fd)) })
}

// newResolver uses Go's resolver, because libc's sockets cannot be marked.
func newResolver() *net.Resolver {
	return &net.Resolver{
		PreferGo: true,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dialer := net.Dialer{Control: markSocket}
			return dialer.DialContext(ctx, network, address)
		},
	}
}

// udpSocket returns a marked, non-blocking socket.
func udpSocket(family int) (fd int, err error) {
	fd, err = unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		mark(fd)
	}
	return fd, err
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// A sockaddr is a sockaddr_in or a sockaddr_in6. Unlike [unix.Sockaddr], it can
// live on the stack. A dual-stack socket takes either.
type sockaddr [unix.SizeofSockaddrInet6]byte

func sockaddrOf(ap netip.AddrPort) (sa sockaddr) {
	addr := ap.Addr()
	binary.NativeEndian.PutUint16(sa[:], uint16(familyOf(addr)))
	binary.BigEndian.PutUint16(sa[2:], ap.Port())
	if addr.Is4() {
		*(*[4]byte)(sa[4:]) = addr.As4()
		return sa
	}
	*(*[16]byte)(sa[8:]) = addr.As16()
	if zone := addr.Zone(); zone != "" {
		binary.NativeEndian.PutUint32(sa[24:], linkIndex(zone))
	}
	return sa
}

func linkIndex(zone string) uint32 {
	if link, err := strconv.ParseUint(zone, 10, 32); err == nil {
		return uint32(link)
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	return 0
}

func (sa *sockaddr) addrPort() netip.AddrPort {
	var addr netip.Addr
	switch binary.NativeEndian.Uint16(sa[:]) {
	case unix.AF_INET:
		addr = netip.AddrFrom4([4]byte(sa[4:]))
	case unix.AF_INET6:
		addr = netip.AddrFrom16([16]byte(sa[8:])).Unmap()
		if link := binary.NativeEndian.Uint32(sa[24:]); link != 0 {
			addr = addr.WithZone(strconv.FormatUint(uint64(link), 10))
		}
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sa[2:]))
}

// call makes a system call such as bind or connect.
func (sa *sockaddr) call(trap uintptr, fd int) unix.Errno {
	_, _, errno := unix.Syscall(trap, uintptr(fd), uintptr(unsafe.Pointer(sa)), uintptr(len(sa)))
	return errno
}

// localAddr returns the address that a socket is bound to, or the zero one.
func localAddr(fd int) netip.AddrPort {
	var sa sockaddr
	size := uint32(len(sa))
	_, _, _ = unix.Syscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&sa)), uintptr(unsafe.Pointer(&size)))
	return sa.addrPort()
}

// receiveBuffer returns how much of a socket's buffer is in use, and its size, or two zeros.
func receiveBuffer(fd int) (used, size uint32) {
	var info [unix.SK_MEMINFO_VARS]uint32
	length := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&length)), 0)
	return info[unix.SK_MEMINFO_RMEM_ALLOC], info[unix.SK_MEMINFO_RCVBUF]
}

// A message is the header of one sendmsg or recvmsg.
type message struct {
	peer    sockaddr
	used    int // bytes of control
	control [160]byte
}

// add appends a control message and returns its body, to be filled.
func (m *message) add(level, kind int32, size int) []byte {
	header := (*unix.Cmsghdr)(unsafe.Pointer(&m.control[m.used]))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	body := m.control[m.used+unix.CmsgLen(0):][:size]
	m.used += unix.CmsgSpace(size)
	return body
}

// find returns the body of a control message, or nil.
func (m *message) find(level, kind int32) []byte {
	for rest := m.control[:m.used]; len(rest) >= unix.CmsgLen(0); {
		header, body, next, err := unix.ParseOneSocketControlMessage(rest)
		if err != nil {
			break
		}
		if header.Level == level && header.Type == kind {
			return body
		}
		rest = next
	}
	return nil
}

func (m *message) setTTL(ttl int, to netip.Addr) {
	var level, kind int32 = unix.SOL_IP, unix.IP_TTL
	if to.Is6() {
		level, kind = unix.SOL_IPV6, unix.IPV6_HOPLIMIT
	}
	binary.NativeEndian.PutUint32(m.add(level, kind, 4), uint32(ttl))
}

func (m *message) setSource(addr netip.Addr) {
	if addr.Is4() {
		*(*[4]byte)(m.add(unix.SOL_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)[4:]) = addr.As4()
	} else {
		*(*[16]byte)(m.add(unix.SOL_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)) = addr.As16()
	}
}

// destination returns the local address that a received datagram was sent to.
func (m *message) destination() netip.Addr {
	if info := m.find(unix.SOL_IP, unix.IP_PKTINFO); len(info) == unix.SizeofInet4Pktinfo {
		return netip.AddrFrom4([4]byte(info[4:]))
	}
	if info := m.find(unix.SOL_IPV6, unix.IPV6_PKTINFO); len(info) == unix.SizeofInet6Pktinfo {
		return netip.AddrFrom16([16]byte(info)).Unmap()
	}
	return netip.Addr{}
}

func (m *message) send(fd int, b []byte) unix.Errno {
	_, errno := m.call(nonblock.ForSize(len(b)), unix.SYS_SENDMSG, fd, b, 0)
	return errno
}

func (m *message) receive(mode nonblock.Mode, fd int, b []byte, flags int) (int, unix.Errno) {
	m.used = len(m.control)
	return m.call(mode, unix.SYS_RECVMSG, fd, b, flags)
}

func (m *message) call(mode nonblock.Mode, trap uintptr, fd int, b []byte, flags int) (int, unix.Errno) {
	vector := unix.Iovec{Base: unsafe.SliceData(b)}
	vector.SetLen(len(b))
	header := unix.Msghdr{Name: &m.peer[0], Namelen: uint32(len(m.peer)), Iov: &vector, Iovlen: 1, Control: &m.control[0]}
	header.SetControllen(m.used)
	n, errno := mode.Call(trap, fd, unsafe.Pointer(&header), flags)
	m.used = int(header.Controllen)
	return n, errno
}
