//go:build linux

package e2e

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

const (
	echoPort     = 7000
	pingInterval = 10 * time.Millisecond
	plainText    = "plain text that the wire must not show\n"
)

// newLab makes the test parallel, and gives it a lab with a realistic delay.
func newLab(t *testing.T) *lab.Lab {
	t.Helper()
	t.Parallel()
	return lab.New(t, lab.Options{RTT: 20 * time.Millisecond})
}

// hostOnServer hosts a session on a new public machine.
func hostOnServer(l *lab.Lab, flags ...string) *lab.Session {
	return l.Host("server", lab.Public).Boot().HostSession(flags...)
}

// twoHomes joins two machines behind home routers. They have not yet spoken.
func twoHomes(l *lab.Lab) (session *lab.Session, a, b *lab.Node) {
	session = hostOnServer(l)
	a, b = session.Join(l.Host("a", lab.Home)), session.Join(l.Host("b", lab.Home))
	l.Await("a to learn of b", func() bool { return a.Peer(b).Online })
	return session, a, b
}

func awaitPath(l *lab.Lab, from, to *lab.Node, want api.Path) api.Peer {
	l.Await("status to say "+string(want), func() bool { return from.Peer(to).Path == want })
	return from.Peer(to)
}

// echoMegabyte sends plainText over TCP to an echo server, and checks the reply.
func echoMegabyte(t *testing.T, from *lab.Node, to netip.Addr) {
	t.Helper()
	conn, err := from.Dial(netip.AddrPortFrom(to, echoPort))
	require.NoError(t, err)
	defer conn.Close()
	message := bytes.Repeat([]byte(plainText), 1<<20/len(plainText)+1)
	reply, err := lab.Echo(conn, message)
	require.NoError(t, err)
	require.True(t, bytes.Equal(message, reply), "the echo came back changed")
}

// assertSealed checks that a tap saw an echoMegabyte, and could not read it.
func assertSealed(t *testing.T, tap *lab.Tap) {
	t.Helper()
	var wire []byte
	for _, packet := range tap.Stop() {
		wire = append(wire, packet.Bytes...)
	}
	assert.Greater(t, len(wire), 1<<18, "the tap missed the traffic")
	assert.False(t, bytes.Contains(wire, []byte(plainText)), "the wire is readable")
}

// assertRefused checks that a command fails with an error that matches pattern.
func assertRefused(t *testing.T, command *lab.Command, pattern string) {
	t.Helper()
	result := command.Try()
	assert.Equal(t, 1, result.Status, "%s", command)
	assert.Empty(t, result.Stdout, "%s", command)
	assert.Regexp(t, "(?is)"+pattern, result.Stderr, "%s", command)
}
