package punch

import "tunneld/internal/base/tally"

// countRound records how a round that is ending went.
func (m *machine) countRound(p *peer, r *round) {
	result := tally.Abandoned
	switch {
	case p.goesDirect():
		result = tally.Punched
	case r.firing() && m.now >= r.ends:
		result = tally.Missed
	}
	m.self.counters.Rounds[r.method()][result].Add(1)
}

// method is the same on both sides, though their parts in it differ.
func (r *round) method() tally.Method {
	switch ours, theirs := r.ours.mapping, (mapping{kind: r.theirs.GetMapping()}); {
	case !r.hard:
		return tally.Candidates
	case r.plan.flows() == 0:
		return tally.NoMethod
	case ours.random() || theirs.random():
		return tally.Spray
	case ours.stable() && theirs.stable():
		return tally.NewSocket
	}
	return tally.Predict
}
