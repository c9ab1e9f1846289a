//go:build linux

package lab

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

// Listen opens a TCP port of the host, on all its addresses, until the test ends.
func (h *Host) Listen(port uint16) net.Listener {
	h.lab.t.Helper()
	var listener net.Listener
	h.Must(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
		return err
	})
	h.lab.t.Cleanup(func() { listener.Close() })
	return listener
}

// ListenUDP opens a UDP port of the host until the test ends. Port 0 picks one.
func (h *Host) ListenUDP(port uint16) *net.UDPConn {
	h.lab.t.Helper()
	var conn *net.UDPConn
	h.Must(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
		return err
	})
	h.lab.t.Cleanup(func() { conn.Close() })
	return conn
}

// Dial opens a TCP connection from the host. Any goroutine may call it.
func (h *Host) Dial(to netip.AddrPort) (net.Conn, error) {
	var conn net.Conn
	err := h.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp", to.String(), Patience)
		return err
	})
	return conn, err
}

// ServeEcho sends back whatever arrives at a TCP port of the host.
func (h *Host) ServeEcho(port uint16) {
	h.lab.t.Helper()
	listener := h.Listen(port)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the caller sees what went wrong
			}()
		}
	}()
}

// Echo sends message down a connection to ServeEcho, and returns what comes back.
func Echo(conn net.Conn, message []byte) ([]byte, error) {
	if err := conn.SetDeadline(time.Now().Add(Patience)); err != nil {
		return nil, err
	}
	written := make(chan error)
	go func() {
		_, err := conn.Write(message)
		written <- err
	}()
	reply := make([]byte, len(message))
	n, err := io.ReadFull(conn, reply)
	return reply[:n], errors.Join(err, <-written)
}
