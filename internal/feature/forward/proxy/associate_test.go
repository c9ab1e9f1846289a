package proxy

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const toNAS = "\x00\x00\x00\x03\x03nas\x00\x35"

func TestAnAssociationServesOneSenderWhileItsConnectionLasts(t *testing.T) {
	dialled := make(chan net.Conn, 8)
	config := telling
	config.DialUDP = func(context.Context, string, uint16) (net.Conn, error) {
		near, far := net.Pipe()
		dialled <- far
		return near, nil
	}
	control, err := net.DialTCP("tcp", nil, start(t, config))
	require.NoError(t, err)
	defer control.Close()
	_, err = io.WriteString(control, hello+"\x05\x03\x00\x01\x00\x00\x00\x00\x00\x00")
	require.NoError(t, err)
	granted := make([]byte, len(answer(0)))
	_, err = io.ReadFull(control, granted)
	require.NoError(t, err)
	relay := &net.UDPAddr{IP: granted[6:10], Port: int(binary.BigEndian.Uint16(granted[10:]))}
	sender := func() net.Conn {
		conn, err := net.DialUDP("udp", nil, relay)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	send := func(conn net.Conn, text string) {
		_, err := io.WriteString(conn, text)
		require.NoError(t, err)
	}
	receive := func(conn net.Conn) string {
		buffer := make([]byte, 64)
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		n, err := conn.Read(buffer)
		require.NoError(t, err)
		return string(buffer[:n])
	}

	client, stranger := sender(), sender()
	send(client, toNAS+"first")
	nas := <-dialled
	assert.Equal(t, "first", receive(nas))
	send(stranger, toNAS+"a stranger's")
	send(client, "\x00\x00\x01"+toNAS[3:]+"a fragment")
	send(client, toNAS+"second")
	assert.Equal(t, "second", receive(nas))
	send(nas, "reply")
	assert.Equal(t, toNAS+"reply", receive(client))

	control.Close()
	_, err = nas.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func FuzzDatagram(f *testing.F) {
	f.Add([]byte(toNAS + "payload"))
	f.Add([]byte("\x00\x00\x00\x01\x0a\x00\x00\x02\x00\x35"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if to, payload, ok := readDatagram(b); ok {
			again, rest, ok := readDatagram(append(to.appendTo([]byte{0, 0, 0}), payload...))
			assert.True(t, ok)
			assert.Equal(t, to, again)
			assert.Equal(t, string(payload), string(rest))
		}
	})
}
