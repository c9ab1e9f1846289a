package sim

import (
	"fmt"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/node"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

const mtu = 1280

// A machine has a disk and a place in the network, and at times a node.
type machine struct {
	w      *world
	index  uint8
	name   string
	site   *simnet.Host
	kind   simnet.Kind
	disk   *store.Store
	node   *node.Node // nil while down
	device atomic.Pointer[device]
	// self is set once the machine has joined.
	self    atomic.Pointer[roster.Member]
	removed bool
	witness witness
}

func (w *world) newMachine(kind simnet.Kind) *machine {
	disk, err := store.Open(w.TempDir())
	require.NoError(w, err)
	m := &machine{w: w, index: uint8(len(w.machines)), name: fmt.Sprint("n", len(w.machines)), disk: disk}
	if neighbour := pick(w, w.machines...); neighbour != nil && neighbour.hasRoom() && w.oneIn(5) {
		m.site, m.kind = neighbour.site.Router().Host(m.name), neighbour.kind
		w.note(m.name, "is on the LAN of %s", neighbour.name)
	} else {
		m.site, m.kind = w.net.Host(m.name, kind), kind
		w.note(m.name, "is at a %s site, %s", kind, m.site.PublicAddr())
	}
	if w.oneIn(4) {
		m.site.SetStack(simnet.DualStack)
		w.note(m.name, "has IPv6")
	}
	w.mu.Lock()
	w.machines = append(w.machines, m)
	w.mu.Unlock()
	w.Cleanup(func() {
		m.stop()
		assert.Zero(w, m.site.Sockets(), "sockets that %s left open", m.name)
		disk.Close()
	})
	return m
}

func (m *machine) up() bool     { return m.node != nil }
func (m *machine) joined() bool { return m.self.Load() != nil }
func (m *machine) member() bool { return m.joined() && !m.removed }

// hasRoom reports whether another machine may come to m's LAN. To its second
// host a cone router is leaky, and only a server can punch that.
func (m *machine) hasRoom() bool {
	return m.kind == simnet.Home || m.kind != simnet.Public && m.w.mode != direct
}

// place returns the machine's site as it is now, even after it has moved away.
func (m *machine) place() simnet.Place {
	if router := m.site.Router(); router != nil {
		return router
	}
	return m.site
}

// stored returns the roster on the machine's disk, or nil.
func (m *machine) stored() *roster.Roster {
	_, r, _, err := m.disk.Membership()
	assert.NoError(m.w, err)
	return r
}

func (m *machine) start(how func(node.Config) (*node.Node, error)) (err error) {
	m.node, err = how(node.Config{
		Network: m.site, Store: m.disk, Port: 6107, MTU: mtu, OpenDevice: m.openDevice, Log: m.w.logger(m.name),
	})
	if err != nil {
		m.w.note(m.name, "does not come up: %v", err)
		return err
	}
	key, r, _, err := m.disk.Membership()
	require.NoError(m.w, err)
	self, _ := r.Member(key.ID())
	m.self.Store(&self)
	m.w.note(m.name, "is up as %s", self.ID.Short())
	return nil
}

func (m *machine) join() error {
	return m.start(func(cfg node.Config) (*node.Node, error) { return node.Join(m.w.Context(), cfg, m.w.invite, m.name) })
}

// resume may fail only for a machine that knows of its removal.
func (m *machine) resume() {
	if err := m.start(node.Resume); !m.removed {
		require.NoError(m.w, err)
	}
}

func (m *machine) stop() {
	if m.up() {
		require.NoError(m.w, m.node.Close())
		m.node = nil
	}
}
