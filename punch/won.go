package punch

import (
	"slices"
	"time"

	"tunneld/identity"
)

const (
	// wonLife is the life that RFC 4787 recommends for a mapping that carries nothing.
	wonLife = 5 * time.Minute
	maxWon  = 64
)

// A wonHop is what a hard round gained for a peer that has since gone idle. Nothing
// is sent on it. If both NATs still know it when the pair next talks, they need no round.
type wonHop struct {
	hop
	peer  identity.ID
	until instant
}

// keepWon takes the socket of p's path from it, if a hard round opened that.
func (m *machine) keepWon(p *peer) {
	pa := p.current
	if !pa.direct() || !pa.proven() || pa.socket == mainSocket || pa.socket == m.second.socket {
		return
	}
	p.spares = slices.DeleteFunc(p.spares, func(socket socketID) bool { return socket == pa.socket })
	m.won = append(m.won, wonHop{pa.hop, p.id, m.now + wonLife})
}

// reuseWon gives p back the hop that was kept for it, and tries it.
func (m *machine) reuseWon(p *peer) {
	if i := slices.IndexFunc(m.won, func(w wonHop) bool { return w.peer == p.id }); i >= 0 {
		p.spares = append(p.spares, m.won[i].socket)
		m.tryBy(p, m.won[i].hop, promotion)
		m.won = slices.Delete(m.won, i, i+1)
	}
}

func (m *machine) stepWon(a *alarm) {
	for len(m.won) > maxWon || len(m.won) > 0 && a.due(m.won[0].until) {
		m.emit(closeSocket{m.won[0].socket})
		m.won = m.won[1:]
	}
}
