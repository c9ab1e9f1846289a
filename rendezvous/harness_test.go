package rendezvous

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

// A world is a server and one session, whose host is not yet started.
type world struct {
	*testing.T
	net      *simnet.Net
	config   ServerConfig
	server   *Server
	addr     netip.AddrPort
	hostKey  identity.Key
	session  identity.Session
	entry    roster.Server
	invite   invite.Invite
	roster   *roster.Roster // the host's latest
	features wire.Features  // that the nodes started from now on know
}

// simulate runs a test with nodes that send notes, and again with nodes that have only QUIC.
func simulate(t *testing.T, test func(*world)) {
	t.Run("notes", func(t *testing.T) { simulateWith(t, wire.FeatureNotes, test) })
	t.Run("quic", func(t *testing.T) { simulateWith(t, 0, test) })
}

func simulateWith(t *testing.T, features wire.Features, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, net: simnet.New(1), hostKey: identity.NewKey(), features: features}
		machine := w.net.Host("server", simnet.Public)
		w.config = ServerConfig{Key: identity.NewKey(), Network: machine, Port: DefaultPort, OtherPort: DefaultOtherPort}
		w.addr = netip.AddrPortFrom(machine.Addr(), DefaultPort)
		w.serve()
		w.session = identity.SessionOf(w.hostKey.ID())
		w.entry = w.server.Locator(machine.Addr().String()).For(w.session)
		w.change(roster.Create(w.hostKey, roster.Founding{Name: "host", Range4: netip.MustParsePrefix("10.200.0.0/16"), Servers: []roster.Server{w.entry}}))
		w.invite = w.newInvite()
		test(w)
	})
}

func (w *world) serve() {
	server, err := Serve(w.config)
	require.NoError(w, err)
	w.server = server
	w.Cleanup(func() { server.Close() })
}

func (w *world) change(r *roster.Roster, err error) {
	require.NoError(w, err)
	w.roster = r
}

func (w *world) newInvite() invite.Invite {
	inv := invite.New(w.hostKey.ID(), []roster.Server{w.entry}, nil)
	w.change(w.roster.AddInvite(w.hostKey, roster.Invite{Key: inv.Key(), Uses: 1000, Expires: time.Now().Add(time.Hour)}, time.Now()))
	return inv
}

func (w *world) admit(key identity.Key) identity.Key {
	r, _, err := w.roster.Admit(w.hostKey, key.ID(), "m"+key.ID().Short(), w.invite.Key(), time.Now())
	w.change(r, err)
	return key
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), d)
	w.Cleanup(cancel)
	return ctx
}

// A peer is a Client with its carrier and its copy of the roster.
type peer struct {
	*Client
	*carrier
	roster atomic.Pointer[roster.Roster]
}

var lanAddr = netip.MustParseAddrPort("192.168.1.7:6107")

func (w *world) start(key identity.Key, r *roster.Roster, pass []byte) *peer {
	p := &peer{carrier: w.newCarrier(key)}
	p.roster.Store(r)
	p.carrier.run()
	dialled := make(chan struct{})
	defer close(dialled)
	p.Client = Dial(ClientConfig{
		Key: key, Session: w.session, Server: w.entry, Carrier: p.carrier, Mended: p.mended, Pass: pass, Roster: p.roster.Load,
		Private: func() []netip.AddrPort { return []netip.AddrPort{lanAddr} },
		Apply: func(update roster.Update) error {
			next, err := p.roster.Load().Apply(update)
			if errors.Is(err, roster.ErrDiverged) {
				next, err = p.roster.Load().Merge(key, update, time.Now())
			}
			if err == nil {
				p.roster.Store(next)
				<-dialled
				p.Publish()
			}
			return err
		},
	})
	w.Cleanup(func() { p.Client.Close() })
	return p
}

func (w *world) ready(p *peer) *peer {
	w.Helper()
	require.NoError(w, p.Ready(w.within(5*time.Second)))
	return p
}

func (w *world) host() *peer                   { return w.member(w.hostKey) }
func (w *world) member(key identity.Key) *peer { return w.ready(w.start(key, w.roster, nil)) }

func (w *world) visitor(inv invite.Invite) *peer {
	key := identity.NewKey()
	return w.start(key, nil, inv.Pass(key.ID()))
}

// publish hands p the host's latest roster, and lets it spread.
func (w *world) publish(p *peer) {
	p.roster.Store(w.roster)
	p.Publish()
	time.Sleep(500 * time.Millisecond)
}

func (w *world) presence(asker *peer) map[identity.ID]Presence {
	seen, err := asker.Presence(w.Context())
	require.NoError(w, err)
	return seen
}

func frame(to identity.ID, payload string) []byte {
	return append(wire.AppendRelayHeader(nil, wire.TagOf(to)), payload...)
}

// reaches reports whether a frame from one peer arrives at the other, under its sender's tag.
func (w *world) reaches(from, to *peer) bool {
	from.write(frame(to.id, "hi"))
	select {
	case got := <-to.frames:
		require.Equal(w, frame(from.id, "hi"), got)
		return true
	case <-time.After(time.Second):
		return false
	}
}

// A carrier is the least that a node does about Hellos.
type carrier struct {
	net.PacketConn // for the methods that nothing calls
	machine        *simnet.Host
	socket         underlay.Conn
	server         netip.AddrPort
	id             identity.ID
	key            [32]byte
	boot           uint64
	features       wire.Features // those that the node knows
	seq            atomic.Uint64
	backs          chan wire.HelloBack
	quic, frames   chan []byte
	bound          chan context.Context
	mended         task.Signal
	recheck        task.Signal
	ctx            context.Context
	cancel         context.CancelFunc
	running        sync.WaitGroup
}

func (w *world) newCarrier(key identity.Key) *carrier {
	c := &carrier{
		machine: w.net.Host(key.ID().Short(), simnet.Cone), server: w.addr, id: key.ID(), boot: rand.Uint64(), features: w.features,
		backs: make(chan wire.HelloBack, 16), quic: make(chan []byte, 256), frames: make(chan []byte, 4096),
		bound: make(chan context.Context), mended: make(chan struct{}, 1), recheck: task.NewSignal(),
	}
	var err error
	c.key, err = key.Agree(wire.HelloPurpose, w.config.Key.ID())
	require.NoError(w, err)
	c.socket, err = c.machine.Listen(6107)
	require.NoError(w, err)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.running.Go(c.read)
	w.Cleanup(func() { c.Close() })
	return c
}

func (c *carrier) read() {
	buffer := make([]byte, underlay.ReadSize)
	for {
		n, segment, _, err := c.socket.Read(buffer)
		if err != nil {
			return
		}
		for d := range underlay.Datagrams(buffer[:n], segment) {
			if back, ok := wire.ParseHelloBack(d); ok {
				offer(c.backs, back)
			} else if isRequest(d) {
				offer(c.quic, bytes.Clone(d))
			} else {
				offer(c.frames, bytes.Clone(d))
			}
		}
	}
}

// isRequest reports whether d belongs to a request or its replies.
func isRequest(d []byte) bool { return wire.Type(d[0]).QUIC() || wire.Type(d[0]) == wire.TypeNote }

func offer[T any](c chan T, value T) {
	select {
	case c <- value:
	default:
	}
}

func (c *carrier) write(d []byte) { _ = c.socket.Write(d, len(d), c.server) }

func (c *carrier) hello(cookie wire.MAC) wire.Hello {
	h := wire.Hello{Flags: wire.HelloBind, Nonce: rand.Uint64(), Node: c.id, Boot: c.boot, Seq: c.seq.Add(1), Cookie: cookie}
	h.MAC = h.Sum(c.key)
	return h
}

// say returns the answer to h, or the zero HelloBack.
func (c *carrier) say(h wire.Hello) wire.HelloBack {
	c.write(h.Marshal())
	for late := time.After(200 * time.Millisecond); ; {
		select {
		case back := <-c.backs:
			if back.Nonce == h.Nonce {
				return back
			}
		case <-late:
			return wire.HelloBack{}
		}
	}
}

// bind fetches a cookie and uses it.
func (c *carrier) bind() (wire.Hello, wire.HelloBack) {
	h := c.hello(c.say(c.hello(wire.MAC{})).Cookie)
	return h, c.say(h)
}

func (c *carrier) run() {
	c.running.Go(func() {
		var number uint64
		lose := func() {}
		for c.ctx.Err() == nil {
			_, back := c.bind()
			if back.Binding == 0 {
				continue
			}
			if back.Binding != number {
				lose()
				bound, cancel := context.WithCancel(wire.WithBinding(c.ctx, wire.Binding{Number: back.Binding, Features: back.Features & c.features}))
				number, lose = back.Binding, cancel
				select {
				case c.bound <- bound:
				case <-c.ctx.Done():
				}
			}
			select {
			case <-time.After(wire.HelloInterval):
			case <-c.recheck:
			case <-c.ctx.Done():
			}
		}
		lose()
	})
}

func (c *carrier) Await(ctx context.Context) (context.Context, error) {
	select {
	case bound := <-c.bound:
		return bound, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *carrier) Recheck() { c.recheck.Notify() }

func (c *carrier) ReadFrom(b []byte) (int, net.Addr, error) {
	select {
	case d := <-c.quic:
		return copy(b, d), nil, nil
	case <-c.ctx.Done():
		return 0, nil, net.ErrClosed
	}
}

func (c *carrier) WriteTo(b []byte, _ net.Addr) (int, error) {
	c.write(b)
	return len(b), nil
}

func (c *carrier) Close() error {
	c.cancel()
	c.socket.Close()
	c.running.Wait()
	return nil
}
