package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/testing/simnet"
)

const (
	faultsPerRound = 6
	maxMachines    = 6
)

// A fault does its harm and says to whom, or returns "" if it cannot just now.
type fault struct {
	name   string
	inject func(*world) string
}

var faults = []fault{
	{"loss", (*world).lose},
	{"duplication", (*world).duplicate},
	{"reordering", (*world).reorder},
	{"partition", (*world).partition},
	{"isolation", (*world).isolate},
	{"NAT restart", func(w *world) string { return w.rebind((*simnet.Router).Flush) }},
	{"NAT renumbering", func(w *world) string { return w.rebind((*simnet.Router).Renumber) }},
	{"move", (*world).move},
	{"node stop", func(w *world) string { return w.stopNode(false) }},
	{"node crash", func(w *world) string { return w.stopNode(true) }},
	{"server stop", func(w *world) string { return w.stopServer(false) }},
	{"server crash", func(w *world) string { return w.stopServer(true) }},
	{"join", (*world).admit},
	{"removal", (*world).remove},
	{"policy change", (*world).changePolicy},
	{"tag change", (*world).retag},
}

// misbehave piles faults on each other.
func (w *world) misbehave() {
	w.changeSubject()
	w.pause()
	for injected := 0; injected < faultsPerRound; {
		f := pick(w, faults...)
		if victim := f.inject(w); victim != "" {
			w.note("FAULT", "%s: %s", f.name, victim)
			w.count("faults: " + f.name)
			injected++
			if w.oneIn(6) {
				w.trespass()
			}
			w.pause()
		}
	}
}

// pause is mostly brief, and now and then outlasts mappings, bindings or links.
func (w *world) pause() {
	longest := 3 * time.Second
	switch {
	case w.oneIn(40):
		longest = 150 * time.Second
	case w.oneIn(8):
		longest = 30 * time.Second
	case w.oneIn(3):
		longest = 200 * time.Millisecond
	}
	time.Sleep(w.between(0, longest))
}

// heal mends the network and starts whatever is down.
func (w *world) heal() {
	w.note("HEAL", "")
	w.net.SetLoss(0)
	w.net.SetDuplication(0)
	w.net.SetJitter(0)
	for _, cut := range w.cuts {
		w.net.Heal(cut[0], cut[1])
	}
	w.cuts = nil
	for _, s := range w.servers {
		if s.running == nil {
			s.start()
		}
	}
	for _, m := range w.machines {
		if m.joined() && !m.up() {
			m.resume()
		}
	}
}

func (w *world) lose() string {
	chance := pick(w, 0.02, 0.1, 0.3, 0.6)
	w.net.SetLoss(chance)
	return fmt.Sprint(chance)
}

func (w *world) duplicate() string {
	chance := pick(w, 0.05, 0.5)
	w.net.SetDuplication(chance)
	return fmt.Sprint(chance)
}

func (w *world) reorder() string {
	jitter := w.between(5*time.Millisecond, 300*time.Millisecond)
	w.net.SetJitter(jitter)
	return jitter.String()
}

func (w *world) places() (places []simnet.Place) {
	for _, m := range w.machines {
		places = append(places, m.place())
	}
	for _, s := range w.servers {
		places = append(places, s.site)
	}
	return places
}

func (w *world) cut(a, b simnet.Place) {
	if a != b {
		w.net.Cut(a, b)
		w.cuts = append(w.cuts, [2]simnet.Place{a, b})
	}
}

func (w *world) partition() string {
	var sides [2][]simnet.Place
	for _, place := range w.places() {
		side := w.rand.IntN(2)
		sides[side] = append(sides[side], place)
	}
	if sides[0] == nil || sides[1] == nil {
		return ""
	}
	for _, a := range sides[0] {
		for _, b := range sides[1] {
			w.cut(a, b)
		}
	}
	return fmt.Sprint(sides)
}

func (w *world) isolate() string {
	lonely := pick(w, w.places()...)
	for _, other := range w.places() {
		w.cut(lonely, other)
	}
	return fmt.Sprint(lonely)
}

func (w *world) rebind(how func(*simnet.Router)) string {
	router := pick(w, w.machines...).site.Router()
	if router == nil {
		return ""
	}
	how(router)
	w.unnoticed = time.Now()
	return fmt.Sprintf("%s, at %s", router, router.PublicAddr())
}

// move spares a host whose address is all that members have to find it by.
func (w *world) move() string {
	m, kind := pick(w, w.machines...), w.natKind()
	if kind == simnet.Public || m == w.host && len(w.servers) == 0 {
		return ""
	}
	m.site.Move(w.net.Router(m.name+"-nat", kind))
	m.kind = kind
	return fmt.Sprintf("%s to a %s site, %s", m.name, kind, m.site.PublicAddr())
}

// halt runs stop. In a crash, no last word gets out.
func halt(site *simnet.Host, crash bool, stop func()) {
	site.BlockUDP(crash)
	stop()
	site.BlockUDP(false)
}

// stopNode leaves a node down until healing, or starts it again soon.
func (w *world) stopNode(crash bool) string {
	m := pick(w, w.those((*machine).up)...)
	if m == nil {
		return ""
	}
	w.note(m.name, "is stopping")
	halt(m.site, crash, m.stop)
	if m == w.host {
		w.count("node stops and crashes that were the host's")
		w.unnoticed = time.Now()
	}
	if !w.oneIn(3) {
		w.pause()
		m.resume()
	}
	return m.name
}

func (w *world) stopServer(crash bool) string {
	s := pick(w, w.servers...)
	if s == nil || s.running == nil {
		return ""
	}
	w.note(s.site.String(), "is stopping")
	halt(s.site, crash, s.stop)
	w.unnoticed = time.Now()
	if !w.oneIn(3) {
		w.pause()
		s.start()
	}
	return s.site.String()
}

// admit may fail in such a world. The machine then tries again after healing.
func (w *world) admit() string {
	if len(w.machines) == maxMachines {
		return ""
	}
	m := w.newMachine(w.natKind())
	if m.join() == nil {
		w.changeSubject()
	}
	return m.name
}

// remove leaves the machine running and sending.
func (w *world) remove() string {
	members := w.those((*machine).member)
	if !w.host.up() || len(members) < 3 {
		return ""
	}
	m := pick(w, members[1:]...)
	_, err := w.host.node.Authority.RemoveMember(m.name)
	require.NoError(w, err)
	m.removed = true
	return m.name
}

func (w *world) changePolicy() string {
	if !w.host.up() {
		return ""
	}
	if w.host.stored().Policy().Source != "" && w.oneIn(3) {
		require.NoError(w, access.ClearPolicy(w.host.node.Authority))
		return "none"
	}
	rs := w.drawRules()
	w.mu.Lock()
	w.policies[rs.source()] = rs
	w.mu.Unlock()
	report, err := access.SetPolicy(context.Background(), w.host.node.Authority, api.PolicyRequest{Source: rs.source()})
	require.NoError(w, err)
	require.Empty(w, report.Errors)
	return fmt.Sprint(rs)
}

func (w *world) retag() string {
	if !w.host.up() {
		return ""
	}
	req := api.MemberRequest{Member: pick(w, w.those((*machine).member)...).name, Tags: pick(w, nil, tags[:1], tags[1:], tags)}
	_, err := w.host.node.Authority.TagMember(req.Member, req.Tags)
	require.NoError(w, err)
	return fmt.Sprint(req.Member, req.Tags)
}
