package underlay

import (
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
)

const (
	// fullBufferWait is how long a Write waits for room before it drops.
	fullBufferWait = 5 * time.Millisecond
	// crowdCheck is how many reads in a row make it worth asking how full the socket is.
	crowdCheck = 16
)

// A conn writes straight to the descriptor, so that writers neither take turns nor
// wait without limit.
type conn struct {
	source  *nonblock.Source
	port    uint16
	gso     atomic.Bool
	sources sources

	open sync.RWMutex // writers share it, so that Close cannot free fd under them
	fd   int          // -1 once closed

	reader reader
}

func (s *system) Listen(port uint16) (Conn, error) {
	fd, err := bindUDP(netip.AddrPortFrom(netip.IPv6Unspecified(), port), s.options)
	if err == unix.EAFNOSUPPORT { //nolint:errorlint // A bare errno.
		fd, err = bindUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), port), s.options)
	}
	if err != nil {
		return nil, listenError("UDP", port, err)
	}
	c := &conn{fd: fd, port: localAddr(fd).Port()}
	if c.source, err = nonblock.NewSource(fd, c.reader.read); err != nil {
		return nil, listenError("UDP", port, err)
	}
	// A kernel without GSO would ignore the request and send one huge datagram.
	c.gso.Store(!s.options.NoGSO && setOption(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0))
	return c, nil
}

func bindUDP(addr netip.AddrPort, options Options) (fd int, err error) {
	if fd, err = udpSocket(familyOf(addr.Addr())); err != nil {
		return 0, err
	}
	setOption(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0)
	setOption(fd, unix.SOL_IP, unix.IP_PKTINFO, 1)
	setOption(fd, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1)
	// Paths are probed above us, where a forged ICMP message has no say.
	setOption(fd, unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	setOption(fd, unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE)
	if !setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer) {
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer)
	}
	if !setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer) {
		setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, socketBuffer)
	}
	if !options.NoGRO {
		setOption(fd, unix.SOL_UDP, unix.UDP_GRO, 1)
	}
	sa := sockaddrOf(addr)
	if errno := sa.call(unix.SYS_BIND, fd); errno != 0 {
		_ = unix.Close(fd)
		return 0, errno
	}
	return fd, nil
}

func (c *conn) Port() uint16 { return c.port }

func (c *conn) Close() error {
	c.open.Lock()
	defer c.open.Unlock()
	if c.fd < 0 {
		return net.ErrClosed
	}
	c.fd = -1
	return c.source.Close()
}

// A reader holds the arguments and results of the Read in progress.
type reader struct {
	message
	buffer  []byte
	n       int
	behind  int // reads since the socket was last empty
	crowded bool
}

func (r *reader) read(mode nonblock.Mode, fd int) (errno unix.Errno) {
	r.n, errno = r.receive(mode, fd, r.buffer, 0)
	if r.behind++; errno == unix.EAGAIN {
		r.behind, r.crowded = 0, false
	}
	return errno
}

func (c *conn) Read(b []byte) (n, segment int, from netip.AddrPort, err error) {
	for c.reader.buffer = b; ; time.Sleep(readRetry) {
		if errno, err := c.source.Read(true); err != nil {
			return 0, 0, from, net.ErrClosed
		} else if errno == 0 {
			n, segment, from = c.result()
			return n, segment, from, nil
		}
	}
}

// ReadWaiting is Read, but returns nothing rather than block.
func (c *conn) ReadWaiting(b []byte) (n, segment int, from netip.AddrPort) {
	c.reader.buffer = b
	if errno, err := c.source.Read(false); err != nil || errno != 0 {
		return 0, 0, from
	}
	return c.result()
}

// Crowded reports to the reader whether the socket's buffer is three quarters full.
func (c *conn) Crowded() bool {
	r := &c.reader
	if r.crowded || r.behind >= crowdCheck {
		c.open.RLock()
		defer c.open.RUnlock()
		used, size := receiveBuffer(c.fd)
		r.behind, r.crowded = 0, used > size/4*3
	}
	return r.crowded
}

func (c *conn) result() (n, segment int, from netip.AddrPort) {
	r := &c.reader
	segment, from = r.n, r.peer.addrPort()
	if size := r.find(unix.SOL_UDP, unix.UDP_GRO); len(size) == 4 {
		segment = min(r.n, int(binary.NativeEndian.Uint32(size)))
	}
	c.sources.note(from, r.destination())
	return r.n, segment, from
}

func (c *conn) Write(b []byte, segment int, to netip.AddrPort) error {
	if segment < 1 && len(b) > 0 {
		return unix.EINVAL
	}
	if len(b) > segment && c.gso.Load() {
		m := message{peer: sockaddrOf(to)}
		binary.NativeEndian.PutUint16(m.add(unix.SOL_UDP, unix.UDP_SEGMENT, 2), uint16(segment))
		return c.afterBatch(c.send(&m, b, to), b, segment, to)
	}
	return c.writeEach(b, segment, to)
}

// afterBatch sends a batch again, a datagram at a time, if GSO is why it failed.
func (c *conn) afterBatch(errno unix.Errno, b []byte, segment int, to netip.AddrPort) error {
	switch errno {
	case unix.EIO: // the device cannot checksum
		c.gso.Store(false)
	case unix.EINVAL, unix.EMSGSIZE: // this route cannot take this batch
	default:
		return writeError(errno)
	}
	return c.writeEach(b, segment, to)
}

func (c *conn) writeEach(b []byte, segment int, to netip.AddrPort) error {
	var failed unix.Errno
	for datagram := range Datagrams(b, segment) {
		m := message{peer: sockaddrOf(to)}
		if errno := c.send(&m, datagram, to); errno == unix.EAGAIN {
			return errno // rather than wait again for each of the rest
		} else if errno != 0 {
			failed = errno
		}
	}
	return writeError(failed)
}

func (c *conn) WriteTTL(b []byte, ttl int, to netip.AddrPort) error {
	m := message{peer: sockaddrOf(to)}
	m.setTTL(ttl, to.Addr())
	return writeError(c.send(&m, b, to))
}

func writeError(errno unix.Errno) error {
	switch errno {
	case 0:
		return nil
	case unix.EBADF:
		return net.ErrClosed
	}
	return errno
}

// send sends from the address that the remote expects, if we still have it.
func (c *conn) send(m *message, b []byte, to netip.AddrPort) unix.Errno {
	source := c.sources.pinned(to)
	if !source.IsValid() {
		return c.transmit(m, b)
	}
	pinned := *m
	pinned.setSource(source)
	errno := c.transmit(&pinned, b)
	if errno == unix.EINVAL || errno == unix.ENETUNREACH || errno == unix.EADDRNOTAVAIL {
		if errno = c.transmit(m, b); errno == 0 {
			c.sources.forget(to)
		}
	}
	return errno
}

func (c *conn) transmit(m *message, b []byte) unix.Errno {
	c.open.RLock()
	defer c.open.RUnlock()
	errno := m.send(c.fd, b)
	if errno == unix.EAGAIN {
		writable := [...]unix.PollFd{{Fd: int32(c.fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(writable[:], int(fullBufferWait.Milliseconds()))
		errno = m.send(c.fd, b)
	}
	return errno
}
