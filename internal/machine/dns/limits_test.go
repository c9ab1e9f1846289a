package dns

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConnectionsAreBounded(t *testing.T) {
	var asked atomic.Int64
	s := serve(t, func(_ context.Context, query *Msg) (*Msg, error) {
		asked.Add(1)
		return new(Msg).SetReply(query), nil
	})
	query, err := ask("nas.", 1).Pack()
	require.NoError(t, err)
	var conns []net.Conn
	for range maxConns + 1 {
		conn, err := net.Dial("tcp", s.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		_, err = conn.Write(append([]byte{0, byte(len(query))}, query...))
		require.NoError(t, err)
		conns = append(conns, conn)
	}
	for _, conn := range conns[:maxConns] {
		_, err := conn.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	assert.EqualValues(t, maxConns, asked.Load())
	conns[0].Close()
	_, err = conns[maxConns].Read(make([]byte, 1))
	assert.NoError(t, err)
}
