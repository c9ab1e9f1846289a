package punch

import "time"

// recheckGap is the least time between two rounds of Recheck.
const recheckGap = 2 * time.Second

// Recheck makes sure that news can still reach this node, which a NAT or a server
// may have forgotten since its last heartbeat. It is cheap enough to call for
// every packet, and does not block.
func (s *Socket) Recheck() {
	now, last := int64(s.now()), s.rechecked.Load()
	if instant(now-last) >= recheckGap && s.rechecked.CompareAndSwap(last, now) {
		s.do((*machine).recheck)
	}
}

// recheck greets the servers. With none, news can come only from linked peers.
func (m *machine) recheck() {
	for _, s := range m.servers {
		if s.misses == 0 {
			s.nudge()
		}
	}
	if len(m.servers) > 0 {
		return
	}
	for _, p := range m.peers {
		if m.active(p) && m.now-p.check.lastAnswer >= recheckGap/2 {
			m.wake(p)
			m.doubt(p, patience)
		}
	}
}
