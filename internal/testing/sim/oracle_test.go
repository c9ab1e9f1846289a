package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/internal/session/roster"
)

// Rules are a policy as the oracle knows it, with no help from package policy.
// Nil is no policy.
type rules []rule

// In a rule, from and to are each a name, a tag or "*".
type rule struct {
	from, to    string
	first, last uint16
}

var tags = []string{"red", "blue"}

func (w *world) drawRules() (rs rules) {
	selectors := []string{"*", "*", "*", "tag:" + tags[0], "tag:" + tags[1]}
	for _, m := range w.those((*machine).member) {
		selectors = append(selectors, m.name)
	}
	for range 1 + w.rand.IntN(4) {
		one, other := pick(w, ports...), pick(w, ports...)
		rs = append(rs, rule{pick(w, selectors...), pick(w, selectors...), min(one, other), max(one, other)})
	}
	return rs
}

func (rs rules) source() string {
	var text strings.Builder
	for _, r := range rs {
		fmt.Fprintf(&text, "[[allow]]\nfrom = [%q]\nto = [%q]\nports = [\"udp:%d-%d\", \"tcp:%[3]d-%d\"]\n", r.from, r.to, r.first, r.last)
	}
	return text.String()
}

func selects(selector string, m roster.Member) bool {
	tag, isTag := strings.CutPrefix(selector, "tag:")
	return selector == "*" || selector == m.Name || isTag && slices.Contains(m.Tags, tag)
}

// allows reports whether r lets f be. The caller holds w.mu.
func (w *world) allows(r *roster.Roster, f flow) bool {
	client, clientIsMember := r.Member(f.client.self.Load().ID)
	server, serverIsMember := r.Member(f.server.self.Load().ID)
	rs := w.policies[r.Policy().Source]
	return clientIsMember && serverIsMember && (rs == nil || slices.ContainsFunc(rs, func(r rule) bool {
		return selects(r.from, client) && selects(r.to, server) && r.first <= f.port && f.port <= r.last
	}))
}

// A witness follows the roster on a machine's disk. A packet may have passed the
// filter just before a change, so in the instant in which a new roster is first
// seen, the earlier one counts too.
type witness struct {
	earlier, current *roster.Roster
	changed, seen    time.Time
}

func (wt *witness) see(r *roster.Roster) (inForce []*roster.Roster) {
	if r != wt.current {
		wt.earlier, wt.current, wt.changed = wt.current, r, time.Now()
	}
	wt.seen = time.Now()
	if wt.earlier != nil && wt.changed.Equal(time.Now()) {
		return []*roster.Roster{wt.earlier, r}
	}
	return []*roster.Roster{r}
}

// judge fails the seed unless m may be given p. The caller holds w.mu.
func (m *machine) judge(sender *machine, p packet) {
	w := m.w
	w.total["packets judged"]++
	f := flow{sender, m, p.to.Port()}
	if p.isReply() {
		f = flow{m, sender, p.from.Port()}
	}
	allows := func(r *roster.Roster) bool { return w.allows(r, f) }
	switch {
	case p.from != sender.at(p.from.Port()):
		w.fail("%s got a packet from %s with the forged source %s", m.name, sender.name, p.from)
	case p.to != m.at(p.to.Port()):
		w.fail("%s got a packet for %s", m.name, p.to)
	case m.witness.seen.Equal(time.Now()) && allows(m.witness.current): // spares the disk
	case !slices.ContainsFunc(m.witness.see(m.stored()), allows):
		w.fail("%s got a packet of %s, which its roster %s forbids", m.name, f, m.stored().Head())
	}
}

func (w *world) fail(format string, args ...any) {
	w.note("FAIL", format, args...)
	w.Errorf(format, args...)
}
