package roster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const dnsPort = 53

// SetRecord makes a name lead to targets, in place of any earlier ones. All are as people type them.
func (r *Roster) SetRecord(key identity.Key, name string, targets []string, now time.Time) (_ *Roster, err error) {
	e := dnsEntry{dnsKey: dnsKey{kind: pb.RosterDNS_RECORD}}
	e.name, _ = r.Relative(name)
	if err := cmp.Or(checkRecordName(e.name), r.checkHides(e.name, now)); err != nil {
		return nil, err
	}
	if e.targets, err = r.readTargets(e.name, targets); err != nil {
		return nil, err
	}
	next, err := r.setDNS(key, now, e)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	if next.walk(e.targets, seen, new(Meaning)); seen[e.name] {
		return nil, fmt.Errorf("that alias would loop, since %s leads back to %s; have it lead to a member, a tag or an address", summary(Spell(e.targets)), e.name)
	}
	return next, nil
}

func (r *Roster) checkHides(name string, now time.Time) error {
	promised := slices.ContainsFunc(r.OpenInvites(now), func(inv Invite) bool { return inv.Name == name })
	switch {
	case r.nameInUse(name):
		return fmt.Errorf("that record would hide the member %s; choose another name, or rename that member", name)
	case promised || r.policy.Awaits(name):
		return fmt.Errorf("that record would hide %s, a member that an open invite or the policy awaits; choose another name", name)
	}
	return nil
}

// readTargets takes a name for the session's if it can be, and else for one in another domain.
// own is the record that they are for, if any.
func (r *Roster) readTargets(own string, texts []string) (targets []Target, _ error) {
	if len(texts) == 0 || len(texts) > MaxTargets {
		return nil, fmt.Errorf("give from 1 to %d targets; a tag stands for any number of members", MaxTargets)
	}
	coming := zone{records: map[string][]Target{own: {}}}
	for _, text := range texts {
		t, err := parseTarget(fold(text))
		if err != nil {
			return nil, err
		}
		name, ours := r.Relative(t.Name + t.Outside)
		switch t.Name, t.Outside = "", ""; {
		case t.Addr.IsValid() || t.Tag != "":
		case r.nameInUse(name) || r.zone.match(name) != "" || coming.match(name) != "":
			t.Name = name
		case ours || !strings.Contains(name, "."):
			return nil, fmt.Errorf("no member or record is named %.80q; `tunneld members` and `tunneld dns` list them, and a tag is written tag:NAME", text)
		default:
			t.Outside = name
		}
		if !slices.Contains(targets, t) {
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// ReadServers reads a forward's servers as people type them.
func (r *Roster) ReadServers(texts []string) ([]Target, error) {
	servers, err := r.readTargets("", texts)
	for i, t := range servers {
		switch {
		case t.Name != "" && !r.nameInUse(t.Name):
			return nil, fmt.Errorf("%s is a record; give the server's address, or a member's name", t.Name)
		case t.Addr == r.NameServer():
			return nil, fmt.Errorf("that forward would loop, since %s is the session's own name server; give the server's address in the office, or a member's name", t.Addr)
		case t.Port == dnsPort:
			servers[i].Port = 0
		}
	}
	return servers, err
}

// SetForward sends the names under some domains to servers, which are as people type them.
func (r *Roster) SetForward(key identity.Key, domains, servers []string, now time.Time) (*Roster, error) {
	targets, err := r.ReadServers(servers)
	if err != nil {
		return nil, err
	}
	var entries []dnsEntry
	for _, domain := range domains {
		if InDomain(domain, r.Domain()) {
			return nil, fmt.Errorf("that forward would loop, since members answer for all of %s themselves; `tunneld dns add` makes names there", r.Domain())
		}
		for _, t := range targets {
			if InDomain(t.Outside, domain) {
				return nil, fmt.Errorf("that forward would loop, since it takes the forward to find %s; give the server's address", t.Outside)
			}
		}
		entries = append(entries, dnsEntry{dnsKey: dnsKey{pb.RosterDNS_FORWARD, domain}, targets: targets})
	}
	return r.setDNS(key, now, entries...)
}

// SetDomain moves all members' names and records to a folded domain.
func (r *Roster) SetDomain(key identity.Key, domain string, now time.Time) (*Roster, error) {
	if domain == r.Domain() {
		return r, nil
	}
	if err := CheckDomain(domain); err != nil {
		return nil, err
	}
	for forwarded := range r.zone.forwards {
		if InDomain(forwarded, domain) {
			return nil, fmt.Errorf("that domain would hide the forward of %s; choose one below it, such as vpn.%[1]s, or run `tunneld dns remove %[1]s`", forwarded)
		}
	}
	for name, targets := range r.zone.records {
		if outside := targets[0].Outside; InDomain(outside, domain) {
			return nil, fmt.Errorf("that domain would hide %s, to which the record %s leads; choose another, such as vpn.%s", outside, name, domain)
		}
	}
	return r.setDNS(key, now, dnsEntry{dnsKey: dnsKey{kind: pb.RosterDNS_DOMAIN}, targets: []Target{{Outside: domain}}})
}

// RemoveRecord removes the record of a relative name.
func (r *Roster) RemoveRecord(key identity.Key, name string, now time.Time) (*Roster, error) {
	return r.setDNS(key, now, dnsEntry{dnsKey: dnsKey{pb.RosterDNS_RECORD, name}})
}

// RemoveForward stops forwarding some domains.
func (r *Roster) RemoveForward(key identity.Key, domains []string, now time.Time) (*Roster, error) {
	var entries []dnsEntry
	for _, domain := range domains {
		entries = append(entries, dnsEntry{dnsKey: dnsKey{pb.RosterDNS_FORWARD, domain}})
	}
	return r.setDNS(key, now, entries...)
}

// setDNS signs entries of one kind, which have the same targets. It returns r if none is new.
func (r *Roster) setDNS(key identity.Key, now time.Time, entries ...dnsEntry) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	var changes []*pb.RosterChange
	var names []string
	for _, e := range entries {
		if err := e.check(); err != nil {
			return nil, err
		}
		if was := r.team.dnsEntry(e.dnsKey); !slices.Equal(was.targets, e.targets) {
			e.set = w.stamp(was.set)
			changes, names = append(changes, e.encode()), append(names, e.name)
		}
	}
	if len(changes) == 0 {
		return r, nil
	}
	next, err := w.sign(Event{Kind: EventDNS, Detail: entries[0].describe(names)}, changes...)
	switch {
	case err != nil:
		return nil, err
	case len(next.zone.records) > max(MaxRecords, len(r.zone.records)):
		return nil, fmt.Errorf("a session can have %d records at most; use a wildcard, or `tunneld dns remove NAME`", MaxRecords)
	case len(next.zone.forwards) > max(MaxForwards, len(r.zone.forwards)):
		return nil, fmt.Errorf("a session can have %d forwards at most; use a wider domain, or `tunneld dns remove DOMAIN`", MaxForwards)
	}
	return next, nil
}

func (e dnsEntry) describe(names []string) string {
	subject := strings.ToLower(e.kind.String())
	switch {
	case len(e.targets) == 0:
		return fmt.Sprintf("%s %.200s removed", subject, summary(names))
	case e.kind == pb.RosterDNS_DOMAIN:
		return subject + " " + e.targets[0].Outside
	}
	return fmt.Sprintf("%s %.200s to %.260s", subject, summary(names), summary(Spell(e.targets)))
}

// retarget returns the changes by which records and forwards follow a member to its new name.
func (r *Roster) retarget(old, name string) (changes []*pb.RosterChange) {
	follow := func(kind pb.RosterDNS_Kind, entries map[string][]Target) {
		for _, owner := range slices.Sorted(maps.Keys(entries)) {
			targets := slices.Clone(entries[owner])
			for i := range targets {
				if targets[i].Name == old {
					targets[i].Name = name
				}
			}
			if !slices.Equal(targets, entries[owner]) {
				changes = append(changes, dnsEntry{dnsKey: dnsKey{kind, owner}, targets: targets}.encode())
			}
		}
	}
	follow(pb.RosterDNS_RECORD, r.zone.records)
	follow(pb.RosterDNS_FORWARD, r.zone.forwards)
	return changes
}
