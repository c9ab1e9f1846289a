//go:build linux

package e2e

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

// junk returns random datagrams with every first byte, and real ones cut short or
// with one bit changed.
func junk(recorded []lab.Packet) (datagrams [][]byte) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for first := range 256 {
		for _, size := range []int{1, 32, 148, 1 + random.IntN(1400)} {
			datagram := make([]byte, size)
			_, _ = source.Read(datagram) // never fails
			datagram[0] = byte(first)
			datagrams = append(datagrams, datagram)
		}
	}
	const headers = 20 + 8 // IPv4 and UDP
	for _, packet := range recorded[:min(len(recorded), 200)] {
		if len(packet.Bytes) > headers {
			changed := bytes.Clone(packet.Bytes[headers:])
			changed[random.IntN(len(changed))] ^= 1
			datagrams = append(datagrams, changed, packet.Bytes[headers:][:random.IntN(len(changed))])
		}
	}
	return datagrams
}

func TestJunkFromAStrangerChangesNothing(t *testing.T) {
	l := newLab(t)
	session, tap := hostOnServer(l), l.Core.Tap()
	server, a := session.Host, session.Join(l.Host("a", lab.Home))
	a.AwaitDirect(server)
	datagrams, log := junk(tap.Stop()), server.Daemon.Log()

	stranger := l.Host("stranger", lab.Public)
	conn := stranger.ListenUDP(0)
	for _, port := range []uint16{6107, 6108, 6109} {
		for i, datagram := range datagrams {
			_, err := conn.WriteToUDPAddrPort(datagram, netip.AddrPortFrom(server.Addr, port))
			require.NoError(t, err)
			if i%100 == 0 {
				stranger.AwaitPing(server.Addr) // paced, so that the socket's buffer drops none
			}
		}
	}

	a.AwaitDirect(server)
	assert.Len(t, server.Status().Peers, 1)
	assert.Equal(t, log, server.Daemon.Log(), "a stranger can fill the log")
	session.Join(l.Host("late", lab.Home)).AwaitPing(a.Self.IPv4)
}
