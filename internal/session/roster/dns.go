package roster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tunneld/internal/wire/pb"
)

// DefaultDomain is what members' names lie under, unless the session has chosen another.
const DefaultDomain = "tunnel.internal"

// Limits of a session's own names.
const (
	MaxRecords  = 1024
	MaxForwards = 64
	MaxTargets  = 16 // of one record or forward
)

// A dnsKey names what a dnsEntry sets. The domain's has no name.
type dnsKey struct {
	kind pb.RosterDNS_Kind
	name string
}

// A dnsEntry is a record, a forward or the domain. With no targets, it removes one.
type dnsEntry struct {
	dnsKey
	targets []Target
	set     Stamp
}

// A zone is the entries that are in force. It never changes.
type zone struct {
	domain            string
	records, forwards map[string][]Target
	parents           map[string]bool // the names that have a record below them
	targeted          map[string]bool
}

// Domain returns what members' names lie under.
func (r *Roster) Domain() string { return cmp.Or(r.zone.domain, DefaultDomain) }

// Relative folds a name, and takes off a final dot and the session's domain. It reports
// whether the name had that domain.
func (r *Roster) Relative(name string) (string, bool) {
	if name = FoldDomain(name); name == r.Domain() {
		return "", true
	}
	return strings.CutSuffix(name, "."+r.Domain())
}

// Records returns the targets of each record, by its name without the domain.
func (r *Roster) Records() map[string][]Target { return r.zone.records }

// Forwards returns the servers of each domain that is forwarded.
func (r *Roster) Forwards() map[string][]Target { return r.zone.forwards }

// ForwardOf returns the narrowest forwarded domain that holds a name, or "".
func (r *Roster) ForwardOf(name string) string {
	for name = FoldDomain(name); name != "" && r.zone.forwards[name] == nil; {
		_, name, _ = strings.Cut(name, ".")
	}
	return name
}

func (z *zone) hasRecord(name string) bool { return z.records[name] != nil }

// match returns the record that answers for a name: its own, or else the nearest wildcard, or "".
func (z *zone) match(name string) string {
	if z.hasRecord(name) {
		return name
	}
	for _, parent, ok := strings.Cut(name, "."); ok; _, parent, ok = strings.Cut(parent, ".") {
		if z.hasRecord(wildcard + parent) {
			return wildcard + parent
		}
	}
	return ""
}

// dnsEntry returns the one that wins the merge.
func (t *team) dnsEntry(key dnsKey) (newest dnsEntry) {
	for _, c := range t.chains {
		if e, ok := c.dns.find(dnsEntry{dnsKey: key}); ok && e.set.compare(newest.set) > 0 {
			newest = e
		}
	}
	return newest
}

func (t *team) zone() zone {
	newest := make(map[dnsKey]*dnsEntry)
	for _, c := range t.chains {
		c.dns.each(func(e *dnsEntry) {
			if rival := newest[e.dnsKey]; rival == nil || e.set.compare(rival.set) > 0 {
				newest[e.dnsKey] = e
			}
		})
	}
	z := zone{records: map[string][]Target{}, forwards: map[string][]Target{}, parents: map[string]bool{}, targeted: map[string]bool{}}
	for e := range maps.Values(newest) {
		if len(e.targets) > 0 {
			z.put(e)
		}
	}
	return z
}

func (z *zone) put(e *dnsEntry) {
	switch e.kind {
	case pb.RosterDNS_DOMAIN:
		z.domain = e.targets[0].Outside
	case pb.RosterDNS_FORWARD:
		z.forwards[e.name] = e.targets
	case pb.RosterDNS_RECORD:
		z.records[e.name] = e.targets
		for _, parent, ok := strings.Cut(e.name, "."); ok; _, parent, ok = strings.Cut(parent, ".") {
			z.parents[parent] = true
		}
	}
	for _, target := range e.targets {
		z.targeted[target.Name] = true
	}
}

// dropDNS forgets the chain's entries that have lost the merge, and its removals of what no other chain has.
func (w *writer) dropDNS() (drops []*pb.RosterChange) {
	for e := range w.chain.dns.all() {
		shared := slices.ContainsFunc(w.r.team.chains, func(c *chain) bool { return c.id != w.chain.id && c.dns.has(e) })
		if w.r.team.dnsEntry(e.dnsKey).set != e.set || len(e.targets) == 0 && !shared {
			drops = append(drops, &pb.RosterChange{Kind: &pb.RosterChange_ForgetDns{ForgetDns: &pb.RosterDNS{Kind: e.kind, Name: e.name}}})
		}
	}
	return drops
}

// check looks only at the entry itself, so that every node judges it alike.
func (e dnsEntry) check() error {
	if len(e.targets) > MaxTargets {
		return fmt.Errorf("a name can have %d targets at most; a tag stands for any number of members", MaxTargets)
	}
	for _, target := range e.targets {
		if err := e.checkTarget(target); err != nil {
			return err
		}
	}
	switch e.kind {
	case pb.RosterDNS_RECORD:
		return checkRecordName(e.name)
	case pb.RosterDNS_FORWARD:
		return CheckDomain(e.name)
	case pb.RosterDNS_DOMAIN:
		if e.name == "" {
			return nil
		}
	}
	return errUnknownKind
}

func (e dnsEntry) checkTarget(t Target) error {
	switch {
	case t.Outside != "" && e.kind == pb.RosterDNS_FORWARD, t.Tag != "" && e.kind == pb.RosterDNS_FORWARD:
		return fmt.Errorf("%s will not do as a name server; give its address, or a member's name", t)
	case t.Port != 0 && e.kind != pb.RosterDNS_FORWARD:
		return fmt.Errorf("%s has a port, and a name leads only to an address; leave the port out", t)
	case t.Outside != "" && len(e.targets) > 1:
		return fmt.Errorf("%s is outside the session, so it must be the only target", t)
	case e.kind == pb.RosterDNS_DOMAIN && (t.Outside == "" || len(t.Outside) > maxDomain):
		return fmt.Errorf("the session's domain can have %d characters at most; choose a shorter one", maxDomain)
	case e.kind == pb.RosterDNS_FORWARD && t.Addr.IsLoopback():
		return fmt.Errorf("that forward would loop, since %s is each member's own resolver; give the server's address in the office, or a member's name", t.Addr)
	case e.kind == pb.RosterDNS_FORWARD && t.Addr.IsValid() && !t.Addr.IsGlobalUnicast():
		return fmt.Errorf("no tunnel leads to %s; give the server's address in the office, or a member's name", t.Addr)
	}
	return nil
}

func (e dnsEntry) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Dns{Dns: &pb.RosterDNS{Kind: e.kind, Name: e.name, Targets: Spell(e.targets), Set: e.set.encode()}}}
}

func (d *decoder) dnsEntry(in *pb.RosterDNS) dnsEntry {
	e := dnsEntry{dnsKey: dnsKey{in.GetKind(), in.GetName()}, set: decodeStamp(in.GetSet())}
	for _, text := range in.GetTargets() {
		target, err := parseTarget(text)
		if d.check(err); target.String() != text {
			d.check(errors.New("a target is not in its stored form"))
		}
		e.targets = append(e.targets, target)
	}
	d.check(e.check())
	return e
}
