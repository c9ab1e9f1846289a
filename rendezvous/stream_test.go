package rendezvous

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/testing/simnet"
)

func TestAStreamThatBindsNothingIsClosed(t *testing.T) {
	simulate(t, func(w *world) {
		stream, err := websock.Dialer{Network: w.net.Host("idler", simnet.Home)}.Dial(w.Context(), w.entry.TCP[0])
		require.NoError(w, err)
		began := time.Now()
		_, _, _, err = stream.Read(make([]byte, underlay.ReadSize))
		require.ErrorIs(w, err, net.ErrClosed)
		assert.WithinDuration(w, began.Add(registerGrace), time.Now(), time.Second)
	})
}

func TestTCPPortInUseIsNamedAndLocatorsFollowAnother(t *testing.T) {
	simulate(t, func(w *world) {
		w.config.Port, w.config.OtherPort, w.config.ListenTCP = 7000, 7001, ":6108"
		_, err := Serve(w.config)
		require.ErrorAs(w, err, new(*underlay.PortInUseError))
		require.ErrorContains(w, err, "--listen-tcp")

		w.config.ListenTCP = ":443"
		w.serve()
		assert.Equal(w, []string{"a.example:443", "[2001:db8::1]:443"}, w.server.Locator("a.example:9000", "2001:db8::1").Server.TCP)
	})
}

func TestRelayLimitIsPerMember(t *testing.T) {
	simulate(t, func(w *world) {
		w.server.Close()
		w.config.RelayLimit = 1e6
		w.serve()
		heavyKey, lightKey := w.admit(identity.NewKey()), w.admit(identity.NewKey())
		host, heavy, light := w.host(), w.member(heavyKey), w.member(lightKey)
		time.Sleep(time.Second)
		for range 2000 {
			heavy.write(frame(light.id, strings.Repeat("x", 988)))
			heavy.write(frame(light.id, strings.Repeat("x", 988)))
			time.Sleep(time.Millisecond)
		}
		assert.True(w, w.reaches(light, host))
		assert.InEpsilon(w, 2250, len(light.frames), 0.02, "two seconds' worth, and the burst")
	})
}
