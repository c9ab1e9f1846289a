package member

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"tunneld/internal/testing/simnet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

// A world is a session on a simulated network. Its clock is the real one, since
// gVisor's goroutines sleep in a way that synctest cannot see.
type world struct {
	*testing.T
	net     *simnet.Net
	host    *Member
	hostCfg Config
	invite  string
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, net: simnet.New(1)}
	w.hostCfg = w.config("host", simnet.Public)
	w.host = w.keep(Host(t.Context(), w.hostCfg, Hosting{}))
	var err error
	w.invite, err = w.host.Invite(InviteOptions{Uses: 10})
	require.NoError(t, err)
	return w
}

// config describes a member on a new machine, whose sockets must all be closed in the end.
func (w *world) config(name string, kind simnet.Kind) Config {
	machine := w.net.Host(name, kind)
	w.Cleanup(func() { require.Zero(w, machine.Sockets(), "sockets left on %s", name) })
	return Config{Dir: w.TempDir(), Name: name, Invite: w.invite, network: machine}
}

func (w *world) keep(m *Member, err error) *Member {
	w.Helper()
	require.NoError(w, err)
	w.Cleanup(func() { m.Close() })
	return m
}

func (w *world) join(name string) *Member {
	w.Helper()
	return w.keep(Join(w.Context(), w.config(name, simnet.Home)))
}

func (w *world) await(what string, holds func() bool) {
	w.Helper()
	require.Eventually(w, holds, patience, 5*time.Millisecond, what)
}

func (w *world) setPolicy(source string, members ...*Member) {
	w.Helper()
	require.NoError(w, w.host.SetPolicy(source))
	for _, m := range members {
		w.await("the policy to arrive", func() bool { return m.node.Load().Access.Policy().Source == source })
	}
}

// greet answers each connection with its caller's name.
func (w *world) greet(m *Member, network, address string) net.Listener {
	w.Helper()
	listener, err := m.Listen(network, address)
	require.NoError(w, err)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			who, _ := m.WhoIs(conn.RemoteAddr())
			_, _ = io.WriteString(conn, who.Name)
			conn.Close()
		}
	}()
	return listener
}

func (w *world) dial(m *Member, network, address string) net.Conn {
	w.Helper()
	conn, err := m.Dial(w.Context(), network, address)
	require.NoError(w, err)
	require.NoError(w, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (w *world) readAll(r io.ReadCloser) string {
	w.Helper()
	defer r.Close()
	text, err := io.ReadAll(r)
	require.NoError(w, err)
	return string(text)
}

func (w *world) open(m *Member, peer string, kind Kind, method string) *Stream {
	w.Helper()
	s, err := m.Open(w.Context(), peer, kind, method)
	require.NoError(w, err)
	require.NoError(w, s.SetDeadline(time.Now().Add(patience)))
	return s
}

func errorOf[T any](_ T, err error) error { return err }

func echo(s *Stream) error { return errorOf(io.Copy(s, s)) }
