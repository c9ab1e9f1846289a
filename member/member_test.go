package member

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestJoinAndHostResume(t *testing.T) {
	w := newWorld(t)
	cfg := w.config("a", simnet.Home)
	a := w.keep(Join(t.Context(), cfg))
	assert.ErrorContains(t, errorOf(Join(t.Context(), cfg)), "in use by another member")
	require.NoError(t, a.Close())
	require.NoError(t, a.Close())
	assert.ErrorIs(t, a.Err(), net.ErrClosed)
	assert.ErrorIs(t, errorOf(a.Listen("tcp", ":80")), net.ErrClosed)
	assert.ErrorIs(t, errorOf(a.Dial(t.Context(), "tcp", "host:80")), net.ErrClosed)

	// A second host on the first one's machine.
	other := w.keep(Host(t.Context(), Config{Ephemeral: true, network: w.hostCfg.network}, Hosting{}))
	foreign := cfg
	foreign.Invite, _ = other.Invite(InviteOptions{})
	assert.ErrorContains(t, errorOf(Join(t.Context(), foreign)), "another session")
	foreign.Invite = ""
	assert.ErrorContains(t, errorOf(Host(t.Context(), foreign, Hosting{})), "another session")

	require.NoError(t, w.host.Close())
	careless := w.hostCfg
	careless.Ephemeral = true
	assert.ErrorContains(t, errorOf(Host(t.Context(), careless, Hosting{})), "would erase")
	assert.Error(t, errorOf(Host(t.Context(), w.hostCfg, Hosting{Advertise: []string{"no such:host:"}})))
	host := w.keep(Host(t.Context(), w.hostCfg, Hosting{}))
	assert.Equal(t, w.host.Self(), host.Self())
	w.greet(host, "tcp", ":80")
	for _, invite := range []string{w.invite, ""} {
		cfg.Invite = invite
		again := w.keep(Join(t.Context(), cfg))
		assert.Equal(t, a.Self(), again.Self())
		assert.Equal(t, "a", w.readAll(w.dial(again, "tcp", "host:80")))
		require.NoError(t, again.Close())
	}
}

func TestAConfigThatCannotWorkIsRefused(t *testing.T) {
	assert.ErrorContains(t, errorOf(Join(t.Context(), Config{})), "Config.Dir")
	assert.ErrorContains(t, errorOf(Join(t.Context(), Config{Dir: t.TempDir()})), "Config.Invite")
	assert.ErrorContains(t, errorOf(Join(t.Context(), Config{Dir: t.TempDir(), Invite: "junk"})), "invite")
	assert.ErrorContains(t, errorOf(Host(t.Context(), Config{Ephemeral: true, Port: 65535}, Hosting{})), "at most 65533")
}

func TestEphemeralMembersShareAMachineAndLeave(t *testing.T) {
	w := newWorld(t)
	cfg := w.config("job", simnet.Home)
	cfg.Dir, cfg.Ephemeral = "", true
	one, two := w.keep(Join(t.Context(), cfg)), w.keep(Join(t.Context(), cfg))
	w.greet(two, "tcp", ":80")
	assert.Equal(t, "job", w.readAll(w.dial(one, "tcp", two.Self().Name+":80")))
	require.NoError(t, one.Close())
	assert.Equal(t, []Peer{two.Self()}, w.host.Peers())
	_, err := os.Stat(one.state.temporary)
	assert.ErrorIs(t, err, os.ErrNotExist)
	require.NoError(t, two.Close())
}

func TestARemovedMemberEnds(t *testing.T) {
	w := newWorld(t)
	cfg := w.config("a", simnet.Home)
	a := w.keep(Join(t.Context(), cfg))
	listener, err := a.Listen("tcp", ":80")
	require.NoError(t, err)
	require.NoError(t, w.host.Remove("a"))
	assert.ErrorIs(t, errorOf(listener.Accept()), net.ErrClosed)
	<-a.Done()
	assert.ErrorIs(t, a.Err(), ErrRemoved)
	assert.ErrorIs(t, errorOf(a.Dial(t.Context(), "tcp", "host:80")), ErrRemoved)
	assert.Equal(t, "a", a.Self().Name)

	cfg.Invite = ""
	assert.ErrorIs(t, errorOf(Join(t.Context(), cfg)), ErrRemoved)
	cfg.Invite = w.invite
	assert.NotEqual(t, a.Self().ID, w.keep(Join(t.Context(), cfg)).Self().ID)
}

func TestAHandlerMayCloseItsMember(t *testing.T) {
	w := newWorld(t)
	a := w.join("a")
	require.NoError(t, a.Handle(Duplex, "quit", func(s *Stream) error {
		_, _ = s.Next()
		return a.Close()
	}))
	s := w.open(w.host, "a", Duplex, "quit")
	require.NoError(t, s.Send(nil))
	<-a.Done()
	assert.Error(t, errorOf(s.Next()))
}

// Two hosts that are restored from one backup give out the same address.
func TestListenersAndHandlersOutliveRenumbering(t *testing.T) {
	w := newWorld(t)
	backup, err := w.host.state.Backup()
	require.NoError(t, err)
	restore := func(at time.Time) {
		require.NoError(t, w.host.Close())
		w.hostCfg.Dir, w.hostCfg.Port = t.TempDir(), w.host.cfg.Port
		restored, err := store.Open(w.hostCfg.Dir)
		require.NoError(t, err)
		require.NoError(t, restored.Restore(backup, at))
		require.NoError(t, restored.Close())
		w.host = w.keep(Host(t.Context(), w.hostCfg, Hosting{}))
		require.NoError(t, errorOf(w.host.node.Load().Authority.TakeOver(backup.Roster)))
		w.invite, err = w.host.Invite(InviteOptions{})
		require.NoError(t, err)
	}
	restore(time.Now())
	cfg := w.config("a", simnet.Home)
	a := w.keep(Join(t.Context(), cfg))
	first := a.Self().IPv4
	require.NoError(t, a.Close())
	restore(time.Now().Add(time.Second))
	b := w.join("b")
	require.Equal(t, first, b.Self().IPv4)

	serve := func(m *Member) net.Listener {
		require.NoError(t, m.Handle(Duplex, "x", echo))
		return w.greet(m, "tcp", ":80")
	}
	listeners := map[*Member]net.Listener{b: serve(b)}
	a = w.keep(Join(t.Context(), cfg))
	listeners[a] = serve(a)
	require.NoError(t, w.host.node.Load().Roster.Apply(a.node.Load().Roster.Current().Since(roster.Head{})))
	w.await("a new address", func() bool { return a.node.Load().self.IPv4 != b.node.Load().self.IPv4 })
	for m, listener := range listeners {
		assert.Equal(t, m.Self().IPv4.String()+":80", listener.Addr().String())
		assert.Equal(t, "host", w.readAll(w.dial(w.host, "tcp", m.Self().Name+":80")))
		w.open(w.host, m.Self().Name, Duplex, "x").Close()
	}
}
