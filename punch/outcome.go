package punch

import "tunneld/internal/tally"

// countRound records how a round that is ending went.
func (m *machine) countRound(p *peer, r *round) {
	result := tally.Abandoned
	switch {
	case p.current.direct() && p.current.proven():
		result = tally.Punched
	case r.firing && m.now >= r.ends:
		result = tally.Missed
	}
	m.self.counters.Rounds[r.method()][result].Add(1)
}

func (r *round) method() tally.Method {
	switch pl := r.plan; {
	case !r.hard:
		return tally.Candidates
	case pl.flows() == 0:
		return tally.NoMethod
	case pl.sockets > 1 || !pl.open:
		return tally.Spray
	case pl.probe:
		return tally.NewSocket
	}
	return tally.Predict
}
