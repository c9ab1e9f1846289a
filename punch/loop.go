package punch

import (
	"context"
	"net/netip"
	"time"

	"tunneld/identity"
)

const locateTimeout = 2 * time.Second

func (s *Socket) now() instant { return clockStart + time.Since(s.began) }

// run gives the machine its deadlines and the network's changes.
func (s *Socket) run(changes <-chan struct{}) {
	defer s.timer.Stop()
	for {
		select {
		case <-s.timer.C:
			s.do(func(*machine) {})
		case _, open := <-changes:
			if !open {
				changes = nil
				continue
			}
			local := s.Private()
			s.do(func(m *machine) { m.networkChanged(local) })
		case p := <-s.moved:
			s.do(func(m *machine) { m.dataMoved(p) })
		case e := <-s.news:
			if s.config.Reached != nil {
				s.config.Reached(e.peer, e.addr)
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// do gives the machine an event, and performs what follows from it.
func (s *Socket) do(event func(*machine)) {
	s.mu.Lock()
	m := s.machine
	m.now = s.now()
	event(m)
	s.timer.Reset(m.advance() - m.now)
	s.publish()
	if s.stepped != nil {
		close(s.stepped)
		s.stepped = nil
	}
	idle := len(m.effects) == 0
	s.mu.Unlock()
	if !idle {
		s.perform()
	}
}

func (s *Socket) perform() {
	s.performing.Lock()
	defer s.performing.Unlock()
	s.mu.Lock()
	effects := s.machine.effects
	s.machine.effects = nil
	s.mu.Unlock()
	if s.ctx.Err() == nil {
		for _, e := range effects {
			e.perform(s)
		}
	}
}

// withPeer is do for an event about a peer, which the machine may not know yet.
func (s *Socket) withPeer(id identity.ID, event func(*machine, *peer)) {
	if s.shuns(id) {
		return
	}
	s.mu.RLock()
	known := s.machine.peers[id]
	s.mu.RUnlock()
	var key [32]byte
	var err error
	if known != nil {
		key = known.key
	} else if key, err = s.config.Key.Agree(messagePurpose, id); err != nil {
		s.config.Log.Debug("no path can be made", "error", err)
		return
	}
	s.do(func(m *machine) { event(m, m.addPeer(id, key)) })
}

func (e transmit) perform(s *Socket) {
	conn := s.sockets.get(e.hop.socket)
	if conn == nil {
		var err error
		if conn, err = s.config.Network.Listen(0); err != nil {
			s.config.Log.Debug("no spare socket", "error", err)
			return
		}
		if s.sockets.add(e.hop.socket, conn) {
			s.tasks.Go(func() { s.receive(e.hop.socket, conn, spareReadSize) })
		}
	}
	// An error is a loss, and the machine expects those.
	if e.ttl > 0 {
		_ = conn.WriteTTL(e.datagram, e.ttl, e.hop.addr)
	} else {
		_ = conn.Write(e.datagram, len(e.datagram), e.hop.addr)
	}
}

func (e closeSocket) perform(s *Socket) { s.sockets.remove(e.socket) }

func (e release) perform(s *Socket) { s.write(e.way, e.datagrams) }

func (e trace) perform(s *Socket) {
	s.tasks.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, 2*traceWait)
		defer cancel()
		routers := s.config.Network.Trace(ctx, e.to, traceHops)
		s.do(func(m *machine) { m.traced(routers) })
	})
}

func (e locate) perform(s *Socket) {
	s.tasks.Go(func() {
		var addrs []netip.AddrPort
		if s.config.Locate != nil {
			ctx, cancel := context.WithTimeout(s.ctx, locateTimeout)
			defer cancel()
			addrs = s.config.Locate(ctx, e.peer)
		}
		s.do(func(m *machine) {
			if p := m.peers[e.peer]; p != nil {
				m.located(p, addrs)
			}
		})
	})
}

func (e faltered) perform(s *Socket) {
	if s.config.Faltered != nil {
		s.tasks.Go(func() { s.config.Faltered(e.peer) })
	}
}

func (e reached) perform(s *Socket) {
	s.config.Log.Debug("path chosen", "peer", e.peer.Short(), "direct", e.addr.IsValid(), "address", e.addr)
	select {
	case s.news <- e:
	default:
	}
}
