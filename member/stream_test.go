package member

import (
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
	"tunneld/mux"
)

func TestStreamsOfEachKind(t *testing.T) {
	w := newWorld(t)
	a, taken := w.join("a"), make(chan string, 1)
	require.NoError(t, errors.Join(
		w.host.Handle(Source, "x", func(s *Stream) error { return errorOf(io.WriteString(s, s.Peer().Name)) }),
		w.host.Handle(Sink, "x", func(s *Stream) error {
			text, _ := io.ReadAll(s)
			taken <- string(text)
			return errors.New("the disk is full")
		}),
		w.host.Handle(Duplex, "x", echo),
	))
	assert.Equal(t, "a", w.readAll(w.open(a, "host", Source, "x")))

	sink := w.open(a, "host", Sink, "x")
	require.NoError(t, errorOf(io.WriteString(sink, "data")))
	assert.EqualError(t, sink.Finish(), "the disk is full")
	assert.Equal(t, "data", <-taken)

	duplex := w.open(a, "host", Duplex, "x")
	require.NoError(t, errors.Join(duplex.Send([]byte("ping")), duplex.CloseWrite()))
	reply, err := duplex.Next()
	require.NoError(t, err)
	assert.Equal(t, "ping", string(reply))
	assert.Equal(t, io.EOF, errorOf(duplex.Next()))

	require.NoError(t, w.host.Handle(Duplex, "x", nil))
	assert.ErrorContains(t, errorOf(a.Open(t.Context(), "host", Duplex, "x")), "does not offer")
	assert.Error(t, a.Handle(Kind(mux.Packets), "ip", echo))
	for _, bad := range []string{"", "a b", "x\n", strings.Repeat("x", 129)} {
		assert.ErrorContains(t, a.Handle(Duplex, bad, echo), "no method name")
	}
}

func TestMethodsAreApartFromOurOwn(t *testing.T) {
	w := newWorld(t)
	a := w.join("a")
	for _, ours := range []string{"leave", "join", "forward", "connection", string(connectionMethod)} {
		assert.ErrorContains(t, errorOf(a.Open(t.Context(), "host", Duplex, ours)), "does not offer")
		require.NoError(t, w.host.Handle(Duplex, ours, echo))
	}
	require.NoError(t, errorOf(w.join("b").Connect(t.Context(), "host")))

	// Programs of different releases meet under these names.
	header, _ := headerOf(Sink, "x")
	assert.Equal(t, mux.Header{Kind: 2, Method: "app/x", Version: 1}, header)
	assert.EqualValues(t, "app-connection", connectionMethod)
}

func TestTwoMembersShareOneConnection(t *testing.T) {
	w := newWorld(t)
	a, b := w.join("a"), w.join("b")
	var ab, ba Connection
	var both sync.WaitGroup
	both.Go(func() { ab, _ = a.Connect(t.Context(), "b") })
	both.Go(func() { ba, _ = b.Connect(t.Context(), "a") })
	both.Wait()
	require.NoError(t, errors.Join(ab.Send([]byte("hello")), ab.Close()))
	message, err := ba.Next()
	require.NoError(t, err)
	assert.Equal(t, "hello", string(message), "control messages must not show here")
	assert.Equal(t, io.EOF, errorOf(ba.Next()))

	require.NoError(t, errorOf(a.Connect(t.Context(), "host")))
	accepted, from, err := w.host.Accept(t.Context())
	require.NoError(t, err)
	assert.Equal(t, a.Self(), from)
	again, err := w.host.Connect(t.Context(), "a")
	require.NoError(t, err)
	assert.Same(t, accepted, again)
	go w.host.Close()
	_, _, err = w.host.Accept(t.Context())
	assert.ErrorIs(t, err, net.ErrClosed)
}

func TestThePolicyApplies(t *testing.T) {
	w := newWorld(t)
	cfg := w.config("b", simnet.Home)
	cfg.PolicyPort = 7000
	a, b := w.join("a"), w.keep(Join(t.Context(), cfg))
	allow := func(ports string) {
		w.setPolicy("[[allow]]\nfrom = ['a']\nto = ['b', 'host']\nports = ["+ports+"]\n", a, b)
	}
	w.greet(b, "tcp", ":80")
	for _, m := range []*Member{b, w.host} {
		require.NoError(t, errors.Join(m.Handle(Duplex, "x", echo), m.Handle(Sink, "x", echo)))
	}
	assert.ErrorContains(t, w.host.SetPolicy("[[alow]]"), "alow")
	assert.ErrorContains(t, a.SetPolicy(""), "host")

	allow("'tcp:7000', 'tcp:80'")
	assert.Equal(t, "a", w.readAll(w.dial(a, "tcp", "b:80")))
	assert.ErrorIs(t, errorOf(a.Open(t.Context(), "host", Sink, "x")), ErrDenied)
	assert.ErrorIs(t, errorOf(a.Dial(t.Context(), "udp", "b:80")), ErrDenied)
	assert.ErrorIs(t, errorOf(b.Connect(t.Context(), "a")), ErrDenied)
	stream := w.open(a, "b", Duplex, "x")
	conn, err := a.Connect(t.Context(), "b")
	require.NoError(t, err)

	allow("'tcp:6111'")
	assert.ErrorIs(t, errorOf(stream.Next()), ErrDenied)
	assert.Equal(t, io.EOF, errorOf(conn.Next()))
	assert.ErrorContains(t, errorOf(a.Connect(t.Context(), "b")), "tcp:7000")
	assert.ErrorIs(t, errorOf(a.Dial(t.Context(), "tcp", "b:80")), ErrDenied)
	w.open(a, "host", Duplex, "x").Close()
}

// A stream's context ends as soon as its opener stops reading, with data still to come.
func TestATighterPolicyEndsAStreamWhoseContextHasEnded(t *testing.T) {
	w := newWorld(t)
	a, served := w.join("a"), make(chan *Stream)
	require.NoError(t, w.host.Handle(Sink, "x", func(s *Stream) error {
		<-s.Context().Done()
		served <- s
		<-t.Context().Done()
		return nil
	}))
	sink := w.open(a, "host", Sink, "x")
	require.NoError(t, errors.Join(sink.Send([]byte("late")), sink.Close()))
	s := <-served
	w.setPolicy("# nothing", w.host)
	assert.ErrorIs(t, errorOf(s.Next()), net.ErrClosed)
}
