package seal

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/tuntest"
)

// A stock is wireguard-go's own device, on a socket that only loopback reaches.
type stock struct {
	t *testing.T
	*tuntest.ChannelTUN
	ours   *net.UDPConn
	theirs loopbackBind
}

var ourAddr, stockAddr = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

// A loopbackBind is WireGuard's network: one socket, and one peer.
type loopbackBind struct {
	conn.Bind
	socket *net.UDPConn
	peer   net.Addr
}

func (b loopbackBind) Open(uint16) ([]conn.ReceiveFunc, uint16, error) {
	return []conn.ReceiveFunc{func(bufs [][]byte, sizes []int, from []conn.Endpoint) (n int, err error) {
		from[0] = new(conn.StdNetEndpoint)
		if sizes[0], err = b.socket.Read(bufs[0]); err != nil {
			return 0, net.ErrClosed
		}
		return 1, nil
	}}, 0, b.socket.SetReadDeadline(time.Time{})
}

func (b loopbackBind) Close() error   { return b.socket.SetReadDeadline(time.Unix(1, 0)) }
func (b loopbackBind) BatchSize() int { return 1 }

func (b loopbackBind) Send(datagrams [][]byte, _ conn.Endpoint) error {
	for _, d := range datagrams {
		if _, err := b.socket.WriteTo(d, b.peer); err != nil {
			return err
		}
	}
	return nil
}

func meetStock(t *testing.T) (*WireGuard, *stock) {
	listen := func() *net.UDPConn {
		c, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		return c
	}
	s := &stock{t: t, ChannelTUN: tuntest.NewChannelTUN(), ours: listen()}
	s.theirs = loopbackBind{conn.NewStdNetBind(), listen(), s.ours.LocalAddr()}
	d := device.NewDevice(s.TUN(), s.theirs, device.NewLogger(device.LogLevelSilent, ""))
	t.Cleanup(d.Close)

	w, other, secret := NewWireGuard(), NewWireGuard(), Secret{9}
	w.Meet(other.PublicKey(), secret)
	require.NoError(t, d.IpcSet(fmt.Sprintf(strings.Join([]string{
		"private_key=%x", "public_key=%x", "preshared_key=%x", "allowed_ip=%s/32", "endpoint=%s\n",
	}, "\n"), other.static.Private, w.static.Public, secret[:], ourAddr, s.ours.LocalAddr())))
	require.NoError(t, d.Up())
	return w, s
}

func (s *stock) send(datagram []byte) {
	_, err := s.ours.WriteTo(datagram, s.theirs.socket.LocalAddr())
	require.NoError(s.t, err)
}

func (s *stock) next() []byte {
	require.NoError(s.t, s.ours.SetReadDeadline(time.Now().Add(time.Minute)))
	b := make([]byte, 2000)
	n, err := s.ours.Read(b)
	require.NoError(s.t, err)
	return b[:n]
}

func (s *stock) expectPing(keys *Keys) {
	packet, _, err := keys.Open(nil, s.next())
	require.NoError(s.t, err)
	assert.Equal(s.t, tuntest.Ping(ourAddr, stockAddr), packet[:packet[3]])
}

func (s *stock) ping(keys *Keys) {
	s.send(seal(keys, Label{}, string(tuntest.Ping(stockAddr, ourAddr))))
	assert.Equal(s.t, tuntest.Ping(stockAddr, ourAddr), <-s.Inbound)
}

func TestTheStockDeviceResponds(t *testing.T) {
	w, s := meetStock(t)
	initiation, err := w.Initiate()
	require.NoError(t, err)
	s.send(initiation)
	response := s.next()
	require.True(t, w.Addressed(response))

	damaged := append([]byte(nil), response...)
	damaged[20]++
	assert.False(t, w.Addressed(damaged))
	_, err = w.Finish(damaged)
	require.Error(t, err)

	keys, err := w.Finish(response)
	require.NoError(t, err)
	_, err = w.Finish(response)
	require.Error(t, err, "the same keys would count from 0 again")
	s.ping(keys)
	s.Outbound <- tuntest.Ping(ourAddr, stockAddr)
	s.expectPing(keys)
}

func TestTheStockDeviceInitiates(t *testing.T) {
	w, s := meetStock(t)
	s.Outbound <- tuntest.Ping(ourAddr, stockAddr)
	initiation := s.next()
	require.True(t, w.Addressed(initiation))
	keys, response, err := w.Respond(initiation)
	require.NoError(t, err)
	_, _, err = w.Respond(initiation)
	require.Error(t, err, "a replay")

	s.send(response)
	s.expectPing(keys)
	<-keys.Used()
	s.ping(keys)
}

func TestOnlyThePeerGetsAResponse(t *testing.T) {
	w, third := NewWireGuard(), NewWireGuard()
	w.Meet(NewWireGuard().PublicKey(), Secret{})
	third.Meet(w.PublicKey(), Secret{})
	initiation, err := third.Initiate()
	require.NoError(t, err)
	_, _, err = w.Respond(initiation)
	assert.Error(t, err)
}
