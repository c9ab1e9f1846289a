package sim

import (
	"slices"
	"time"

	"tunneld/internal/wire"
)

const (
	// recoveryLimit is the promise: so long after healing, all is well.
	recoveryLimit = 5 * time.Second
	probeInterval = 250 * time.Millisecond
)

// requireRecovery requires that every allowed pair gets a request and its reply
// through, that all members hold the host's roster, and that failed joins work.
func (w *world) requireRecovery() {
	healed := time.Now()
	// Nothing can reach a node that a NAT or a server has forgotten, until the
	// node sends. If it has no cause to, that fault lasts until its heartbeat.
	heartbeat := healed
	if beat := w.unnoticed.Add(wire.HelloInterval); beat.After(healed) {
		heartbeat = beat
	}
	mutual, oneWay := w.allowedPairs()
	for {
		mutual, oneWay = w.unanswered(mutual, healed), w.unanswered(oneWay, healed)
		behind := w.behind()
		switch {
		case len(mutual)+len(oneWay)+len(behind) == 0:
			w.note("WELL", "after %v", time.Since(healed))
			w.trespass()
			w.retryJoins(heartbeat.Add(recoveryLimit))
			return
		case len(mutual) > 0 && time.Since(healed) >= recoveryLimit:
			w.giveUp("no reply %v after healing: %v", time.Since(healed), mutual)
		case len(oneWay) > 0 && time.Since(heartbeat) >= recoveryLimit:
			w.giveUp("no reply %v after healing, one way: %v", time.Since(healed), oneWay)
		case time.Since(heartbeat) >= recoveryLimit:
			w.giveUp("an old roster %v after healing: %v", time.Since(healed), behind)
		}
		for _, f := range slices.Concat(mutual, oneWay) {
			f.ask()
		}
		time.Sleep(min(probeInterval, time.Until(heartbeat.Add(recoveryLimit))))
	}
}

// allowedPairs returns a flow for each pair that the host's roster lets talk.
func (w *world) allowedPairs() (mutual, oneWay []flow) {
	r, members := w.host.stored(), w.those((*machine).member)
	w.mu.Lock()
	defer w.mu.Unlock()
	find := func(client, server *machine) (flow, bool) {
		for _, port := range ports {
			if f := (flow{client, server, port}); client != server && w.allows(r, f) {
				return f, true
			}
		}
		return flow{}, false
	}
	for _, a := range members {
		for _, b := range members {
			f, allowed := find(a, b)
			if _, back := find(b, a); allowed && back {
				mutual = append(mutual, f)
			} else if allowed {
				oneWay = append(oneWay, f)
			}
		}
	}
	w.total["pairs checked after healing"] += len(mutual) + len(oneWay)
	return mutual, oneWay
}

func (w *world) unanswered(flows []flow, since time.Time) []flow {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(flows, func(f flow) bool { return !w.answered[f].Before(since) })
}

// behind names the members whose roster is not the host's.
func (w *world) behind() (names []string) {
	head := w.host.stored().Head()
	for _, m := range w.those((*machine).member) {
		if !m.stored().Head().Equal(head) {
			names = append(names, m.name)
		}
	}
	return names
}

func (w *world) retryJoins(at time.Time) {
	for _, m := range w.those(func(m *machine) bool { return !m.joined() }) {
		time.Sleep(time.Until(at))
		if m.join() != nil {
			w.giveUp("%s cannot join after healing", m.name)
		}
	}
}

// giveUp ends the seed, with what each member makes of its peers.
func (w *world) giveUp(format string, args ...any) {
	w.fail(format, args...)
	for _, m := range w.those((*machine).member) {
		status := m.node.Status(w.Context())
		w.note(m.name, "has roster %s and servers %+v", m.stored().Head(), status.Servers)
		for _, peer := range status.Peers {
			w.note(m.name, "sees %s: %s %s %s", peer.Name, peer.Path, peer.Endpoint, peer.Reason)
		}
	}
	w.FailNow()
}
