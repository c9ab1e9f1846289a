package mux

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

const testRTT = 40 * time.Millisecond

// A testNet joins Muxes in memory, inside a synctest bubble. It keeps datagrams
// in order, delays them by half of testRTT, and loses a share of them.
type testNet struct {
	t     *testing.T
	queue chan flight

	mu    sync.Mutex
	rand  *rand.Rand
	loss  float64
	thaw  time.Time // nothing sets out before then, as in a stalled TCP stream
	nodes map[identity.ID]*Mux
	holds map[identity.ID]int // by holder
}

type flight struct {
	from, to  identity.ID
	due       time.Time
	datagrams [][]byte
}

func newTestNet(t *testing.T) *testNet {
	n := &testNet{
		t:     t,
		queue: make(chan flight, 1<<14),
		rand:  rand.New(rand.NewPCG(1, 2)),
		nodes: make(map[identity.ID]*Mux),
		holds: make(map[identity.ID]int),
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	t.Cleanup(func() { close(stop); <-stopped })
	go func() {
		defer close(stopped)
		for {
			select {
			case f := <-n.queue:
				time.Sleep(time.Until(f.due))
				n.mu.Lock()
				m := n.nodes[f.to]
				n.mu.Unlock()
				if m != nil {
					m.Deliver(f.from, f.datagrams)
				}
			case <-stop:
				return
			}
		}
	}()
	return n
}

// setLoss sets the share of datagrams that are lost; 1 cuts the network.
func (n *testNet) setLoss(share float64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loss = share
}

func (n *testNet) held(by identity.ID) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.holds[by]
}

// start runs a Mux until the test ends. It takes the place of any earlier one
// with that key, which is cut off as if it had crashed.
func (n *testNet) start(key identity.Key, options ...func(*Config)) *Mux {
	port := &testPort{net: n, id: key.ID()}
	cfg := Config{Key: key, Network: port}
	for _, option := range options {
		option(&cfg)
	}
	m, err := New(cfg)
	require.NoError(n.t, err)
	n.t.Cleanup(func() { m.Close() })
	n.mu.Lock()
	defer n.mu.Unlock()
	n.nodes[port.id], port.mux = m, m
	return m
}

// pair starts two nodes, of which the first has the lower ID.
func (n *testNet) pair(options ...func(*Config)) (low, high *Mux) {
	a, b := n.start(identity.NewKey(), options...), n.start(identity.NewKey(), options...)
	if a.arbitrates(b.self) {
		return a, b
	}
	return b, a
}

// A testPort is one node's Network.
type testPort struct {
	net *testNet
	id  identity.ID
	mux *Mux
}

func (p *testPort) Send(to identity.ID, datagrams [][]byte) {
	n := p.net
	n.mu.Lock()
	defer n.mu.Unlock()
	f := flight{from: p.id, to: to, due: time.Now().Add(max(time.Until(n.thaw), 0) + testRTT/2)}
	for _, d := range datagrams {
		if n.nodes[p.id] == p.mux && n.rand.Float64() >= n.loss {
			f.datagrams = append(f.datagrams, bytes.Clone(d))
		}
	}
	select {
	case n.queue <- f:
	default:
	}
}

func (p *testPort) Hold(identity.ID) func() {
	add := func(delta int) {
		p.net.mu.Lock()
		defer p.net.mu.Unlock()
		p.net.holds[p.id] += delta
	}
	add(+1)
	return func() { add(-1) }
}
