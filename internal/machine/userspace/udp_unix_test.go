//go:build unix

package userspace

import (
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASocketWaitsWithoutReading(t *testing.T) {
	service, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback.AsSlice()})
	require.NoError(t, err)
	conn, err := net.DialUDP("udp4", nil, service.LocalAddr().(*net.UDPAddr))
	require.NoError(t, err)
	s := udpSocket{conn}
	defer s.Close()
	for _, sent := range []string{"whole", ""} {
		_, err = service.WriteTo([]byte(sent), s.LocalAddr())
		require.NoError(t, err)
		require.NoError(t, s.Wait())
		got := make([]byte, 16)
		n, err := s.Read(got)
		require.NoError(t, err)
		assert.Equal(t, sent, string(got[:n]))
	}
	require.NoError(t, service.Close())
	_, err = s.Write([]byte("anyone?"))
	require.NoError(t, err)
	assert.ErrorIs(t, s.Wait(), syscall.ECONNREFUSED)
	require.NoError(t, s.SetReadDeadline(time.Now().Add(time.Millisecond)))
	assert.ErrorIs(t, s.Wait(), os.ErrDeadlineExceeded)
}
