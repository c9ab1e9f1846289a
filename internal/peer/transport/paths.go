package transport

import (
	"maps"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/punch"
)

// StragglerLife is how long the last datagrams of a link may be under way.
const StragglerLife = 500 * time.Millisecond

// paths is the socket as the mux sees it. The mux holds a path from a link's
// first packet to its last, which tells the node when links begin and end.
type paths struct {
	*punch.Socket
	Tasks    *task.Group
	starting func(peer identity.ID) // called before each link's handshake

	mu      sync.Mutex
	holds   map[identity.ID]*hold
	leaving map[identity.ID]int // waits for stragglers
}

type hold struct {
	links     int
	abandoned bool
}

// linked returns the peers that are held.
func (p *paths) linked() []identity.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.holds))
}

// held reports whether there is a link to peer, or an attempt at one.
func (p *paths) held(peer identity.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.holds[peer] != nil
}

// Hold implements mux.Network.
func (p *paths) Hold(peer identity.ID) (release func()) {
	release = p.hold(peer)
	p.starting(peer)
	return release
}

func (p *paths) hold(peer identity.ID) (release func()) {
	p.mu.Lock()
	h := p.holds[peer]
	if h == nil {
		h = new(hold)
		p.holds[peer] = h
	}
	h.links++
	h.abandoned = false
	p.mu.Unlock()

	unhold := p.Socket.Hold(peer)
	return func() {
		unhold()
		p.mu.Lock()
		defer p.mu.Unlock()
		if h.links--; h.links == 0 {
			delete(p.holds, peer)
		}
		if h.abandoned {
			p.forget(peer)
		}
	}
}

// shown returns the path to peer, unless only stragglers have revived it.
func (p *paths) shown(peer identity.ID) punch.Path {
	p.mu.Lock()
	gone := p.leaving[peer] > 0 && p.holds[peer] == nil
	p.mu.Unlock()
	if gone {
		return punch.Path{}
	}
	return p.Path(peer)
}

// abandon forgets the path to a peer, once its link has sent its last packet.
func (p *paths) abandon(peer identity.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h := p.holds[peer]; h != nil {
		h.abandoned = true
	} else {
		p.forget(peer)
	}
}

// forget drops a path now, and again once stragglers have had their chance to
// revive it. The caller holds p.mu.
func (p *paths) forget(peer identity.ID) {
	p.Forget(peer)
	p.leaving[peer]++
	p.Tasks.After(StragglerLife, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.leaving[peer]--; p.leaving[peer] == 0 {
			delete(p.leaving, peer)
		}
		if h := p.holds[peer]; h == nil || h.abandoned {
			p.Forget(peer)
		}
	})
}
