package node

import (
	"sync"

	"tunneld/identity"
	"tunneld/punch"
)

// paths is the socket as the mux sees it. The mux holds a path from a link's
// first packet to its last, which tells the node when links begin and end.
type paths struct {
	*punch.Socket

	mu      sync.Mutex
	holds   map[identity.ID]*hold
	linking func(identity.ID)
}

type hold struct {
	links     int
	abandoned bool
}

// onLink has f called as each link starts its handshake. It must not block.
func (p *paths) onLink(f func(peer identity.ID)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.linking = f
}

// Hold implements mux.Network.
func (p *paths) Hold(peer identity.ID) (release func()) {
	p.mu.Lock()
	h := p.holds[peer]
	if h == nil {
		h = new(hold)
		p.holds[peer] = h
	}
	h.links++
	h.abandoned = false
	linking := p.linking
	p.mu.Unlock()

	unhold := p.Socket.Hold(peer)
	if linking != nil {
		linking(peer)
	}
	return func() {
		unhold()
		p.mu.Lock()
		defer p.mu.Unlock()
		if h.links--; h.links == 0 {
			delete(p.holds, peer)
			if h.abandoned {
				p.Forget(peer)
			}
		}
	}
}

// abandon forgets the path to a peer, once its link has sent its last packet.
func (p *paths) abandon(peer identity.ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if h := p.holds[peer]; h != nil {
		h.abandoned = true
	} else {
		p.Forget(peer)
	}
}
