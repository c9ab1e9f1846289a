package punch

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

var seeds = flag.Uint64("seeds", 12, "how many seeds each simulation runs")

const (
	nodePort   = 6107
	serverPort = 6108
)

// A world is a simulated internet with servers and nodes of one session.
type world struct {
	*simnet.Net
	t       *testing.T
	servers []*relayServer
}

func simulate(t *testing.T, seed uint64, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{Net: simnet.New(seed), t: t}
		w.Narrate(t)
		w.addServer()
		test(w)
	})
}

// A relayServer is the least that punch needs of a rendezvous.
type relayServer struct {
	key   identity.Key
	host  *simnet.Host
	ports [2]underlay.Conn
	tcp   []string

	mu      sync.Mutex
	binding uint64
	nodes   map[wire.Tag]boundNode
}

type boundNode struct {
	conn underlay.Conn
	addr netip.AddrPort
	boot uint64
	seq  uint64
}

func (w *world) addServer() *relayServer {
	s := &relayServer{key: identity.NewKey(), host: w.Host(fmt.Sprint("server", len(w.servers)), simnet.Public)}
	s.host.SetStack(simnet.DualStack)
	s.start(w.t)
	w.servers = append(w.servers, s)
	return s
}

func (s *relayServer) start(t *testing.T) {
	var ports [2]underlay.Conn
	for i := range ports {
		conn, err := s.host.Listen(uint16(serverPort + i))
		require.NoError(t, err)
		ports[i] = conn
	}
	s.mu.Lock()
	s.ports, s.binding, s.nodes = ports, s.binding+1, map[wire.Tag]boundNode{}
	s.mu.Unlock()
	go s.serve(ports[0], ports[1])
	go s.serve(ports[1], ports[0])
	t.Cleanup(s.stop)
}

func (s *relayServer) stop() {
	for _, conn := range s.ports {
		_ = conn.Close()
	}
}

func (s *relayServer) serve(conn, other underlay.Conn) {
	buffer := make([]byte, underlay.ReadSize)
	for {
		n, segment, from, err := conn.Read(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		for d := range underlay.Datagrams(buffer[:n], segment) {
			if hello, ok := wire.ParseHello(d); ok && hello.Flags&wire.HelloCrossed != 0 {
				s.answer(other, hello, from)
			} else if ok {
				s.answer(conn, hello, from)
			} else if to, _, ok := wire.ParseRelay(d); ok {
				for tag, sender := range s.nodes {
					if sender.addr == from && s.nodes[to].addr.IsValid() {
						wire.AppendRelayHeader(d[:0], tag)
						_ = s.nodes[to].conn.Write(d, len(d), s.nodes[to].addr)
					}
				}
			}
		}
		s.mu.Unlock()
	}
}

func (s *relayServer) answer(conn underlay.Conn, hello wire.Hello, from netip.AddrPort) {
	back := wire.HelloBack{Nonce: hello.Nonce, Observed: wire.AddrOf(from), OtherPort: serverPort + 1}
	back.Cookie = wire.Sum([32]byte{byte(s.binding)}, back.Observed[:])
	tag := wire.TagOf(hello.Node)
	if old := s.nodes[tag]; hello.Cookie == back.Cookie && (hello.Boot != old.boot || hello.Seq > old.seq) {
		s.nodes[tag], back.Binding = boundNode{conn, from, hello.Boot, hello.Seq}, s.binding
	}
	d := back.Marshal()
	_ = conn.Write(d, len(d), from)
}

func (s *relayServer) locate(_ context.Context, id identity.ID) []netip.AddrPort {
	s.mu.Lock()
	defer s.mu.Unlock()
	return []netip.AddrPort{s.nodes[wire.TagOf(id)].addr}
}

// A node echoes the requests that it gets, and notes the answers to its own.
type node struct {
	*Socket
	id       identity.ID
	host     *simnet.Host
	servers  []*Server
	restarts atomic.Int32

	mu      sync.Mutex
	answers []answer
}

type answer struct {
	at   time.Time
	data []byte
}

// Two WireGuard types stand for a request and its answer.
const request, response = 1, 2

func (w *world) node(host *simnet.Host, options ...func(*Config)) *node {
	n := &node{host: host}
	var socket atomic.Pointer[Socket]
	config := Config{
		Key: identity.NewKey(), Network: host, Port: nodePort,
		DialStream: websock.Dialer{Network: host}.Dial,
		Admit:      func(identity.ID, []byte) bool { return true },
		Restarted:  func(identity.ID) { n.restarts.Add(1) },
		Deliver: func(from identity.ID, datagrams [][]byte) {
			for _, d := range datagrams {
				if d[0] == request {
					d[0] = response
					socket.Load().Send(from, [][]byte{d})
					continue
				}
				n.mu.Lock()
				n.answers = append(n.answers, answer{time.Now(), slices.Clone(d)})
				n.mu.Unlock()
			}
		},
	}
	if len(w.servers) > 0 {
		config.Locate = w.servers[0].locate
	}
	for _, option := range options {
		option(&config)
	}
	var err error
	n.Socket, err = Listen(config)
	require.NoError(w.t, err)
	socket.Store(n.Socket)
	n.id = config.Key.ID()
	for _, s := range w.servers {
		n.servers = append(n.servers, n.AddServer(s.key.ID(), []string{
			netip.AddrPortFrom(s.host.Addr(), serverPort).String(),
			netip.AddrPortFrom(s.host.Addr6(), serverPort).String(),
		}, s.tcp))
	}
	w.t.Cleanup(func() { _ = n.Close() })
	return n
}

func (w *world) nodes(left, right simnet.Kind) (a, b *node) {
	return w.node(w.Host("a", left)), w.node(w.Host("b", right))
}

// link holds a path both ways, as a link does.
func link(a, b *node) (release func()) {
	releaseA, releaseB := a.Hold(b.id), b.Hold(a.id)
	return func() { releaseA(); releaseB() }
}

func (n *node) taken() []answer {
	n.mu.Lock()
	defer n.mu.Unlock()
	answers := n.answers
	n.answers = nil
	return answers
}

// within lets simulated time pass until holds does.
func within(limit time.Duration, holds func() bool) bool {
	for began := time.Now(); time.Since(began) <= limit; time.Sleep(10 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}

func both(kind PathKind, a, b *node) func() bool {
	return func() bool { return a.Path(b.id).Kind == kind && b.Path(a.id).Kind == kind }
}

func (w *world) directPair() (a, b *node) {
	a, b = w.nodes(simnet.Home, simnet.Home)
	link(a, b)
	require.True(w.t, within(3*time.Second, both(Direct, a, b)))
	return a, b
}

// silence sends 20 requests a second for a span, and returns the longest wait
// between answers.
func (n *node) silence(to identity.ID, size int, span time.Duration) (longest time.Duration) {
	n.taken()
	last := time.Now()
	for range span / (50 * time.Millisecond) {
		n.Send(to, [][]byte{append([]byte{request}, make([]byte, size-1)...)})
		time.Sleep(50 * time.Millisecond)
	}
	for _, a := range append(n.taken(), answer{at: time.Now()}) {
		longest, last = max(longest, a.at.Sub(last)), a.at
	}
	return longest
}

// count counts the datagrams that match, from now on.
func (w *world) count(match func(simnet.Datagram) bool) *atomic.Int64 {
	var n atomic.Int64
	w.Tap(func(d simnet.Datagram) {
		if match(d) {
			n.Add(1)
		}
	})
	return &n
}
