package proxy

import (
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

// A crowd is a listener at which another silent client always waits.
type crowd struct {
	net.Listener
	accepted atomic.Int64
}

type silentClient struct{ net.Conn }

func (silentClient) CloseWrite() error { return nil }

func (c *crowd) Accept() (net.Conn, error) {
	c.accepted.Add(1)
	conn, _ := net.Pipe()
	return silentClient{conn}, nil
}

func (*crowd) Close() error { return nil }

func TestClientsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c crowd
		go Serve(t.Context(), &c, telling)
		synctest.Wait()
		assert.EqualValues(t, maxClients, c.accepted.Load())
	})
}
