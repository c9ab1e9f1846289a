package websock

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
)

// tlsHandshake is the first byte of TLS, and of no HTTP request.
const tlsHandshake = 0x16

// An eitherListener's connections speak TLS, or plain HTTP as a reverse proxy
// does. Nothing rests on the TLS, so nothing is lost without it.
type eitherListener struct {
	*listener
	tls *tls.Config
}

func (l eitherListener) Accept() (net.Conn, error) {
	socket, err := l.accept()
	if err != nil {
		return nil, err
	}
	return &eitherConn{Conn: socket, socket: socket, tls: l.tls}, nil
}

// An eitherConn chooses at its first Read, which an HTTP server makes before it
// shares the connection.
type eitherConn struct {
	net.Conn
	socket *countedConn
	tls    *tls.Config // nil once chosen
}

func (c *eitherConn) Read(b []byte) (int, error) {
	if c.tls != nil {
		first := make([]byte, 1)
		if _, err := io.ReadFull(c.socket, first); err != nil {
			return 0, err
		}
		if c.Conn = (replayConn{c.socket, io.MultiReader(bytes.NewReader(first), c.socket)}); first[0] == tlsHandshake {
			c.Conn = tls.Server(c.Conn, c.tls)
		}
		c.tls = nil
	}
	return c.Conn.Read(b)
}

// A replayConn gives again what was read from it.
type replayConn struct {
	net.Conn
	all io.Reader
}

func (r replayConn) Read(b []byte) (int, error) { return r.all.Read(b) }
