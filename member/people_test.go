package member

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
)

func TestAProgramHasAUserAndAnEnd(t *testing.T) {
	w := newWorld(t)
	admin := w.host.node.Load().Authority
	issued, err := admin.InviteAtLevel2(t.Context(), roster.Invite{Uses: 1, User: "sam@example.com"}, false)
	require.NoError(t, err)
	cfg := w.config("a", simnet.Home)
	cfg.Invite = issued.Secret.String()
	a := w.keep(Join(t.Context(), cfg))
	who, err := w.host.WhoIs(&net.IPAddr{IP: a.Self().IPv4.AsSlice()})
	require.NoError(t, err)
	assert.Equal(t, "sam@example.com", who.User)

	require.NoError(t, a.Handle(Duplex, "echo", echo))
	require.NoError(t, w.host.Handle(Duplex, "echo", echo))
	streams := []*Stream{w.open(a, "host", Duplex, "echo"), w.open(w.host, "a", Duplex, "echo")}
	conn, err := w.host.Connect(t.Context(), "a")
	require.NoError(t, err)
	_, err = admin.ExpireMember(t.Context(), "a", time.Now(), false)
	require.NoError(t, err)
	for _, s := range streams {
		assert.Error(t, errorOf(s.Next()))
		s.Close()
	}
	assert.Error(t, errorOf(conn.Next()))
	assert.ErrorIs(t, errorOf(w.host.Connect(t.Context(), "a")), ErrDenied)
	assert.ErrorIs(t, errorOf(w.host.Open(t.Context(), "a", Duplex, "echo")), ErrDenied)
	assert.ErrorIs(t, errorOf(w.host.Dial(t.Context(), "tcp", "a:80")), ErrDenied)
	assert.ErrorIs(t, errorOf(a.Open(t.Context(), "host", Duplex, "echo")), ErrDenied)
}
