package sim

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// A book lists what admins have signed, and so knows what the roster must come to. It
// merges nothing: of a roster it is only told how long a chain was.
type book struct {
	founding map[identity.ID]netip.Addr
	admins   map[identity.ID]roster.Role // among the founding members
	heir     bool                        // a recovery has voided every grant
	deeds    []deed
}

type deedKind string

const (
	admission   deedKind = "admits"
	appointment deedKind = "admits and appoints"
	removal     deedKind = "removes"
	tagging     deedKind = "tags"
	renaming    deedKind = "renames"
	newPolicy   deedKind = "sets a policy"
)

// A deed is one change, and its place in the chain that has it.
type deed struct {
	kind    deedKind
	subject identity.ID
	text    string // the tag, name or policy
	signed  time.Time
	chain   identity.ID
	entry   uint64
	void    bool
}

func (d deed) String() string { return fmt.Sprintf("%s %s %.40q", d.kind, d.subject.Short(), d.text) }

func (b *book) founded(m roster.Member, role roster.Role) {
	if b.founding == nil {
		b.founding, b.admins = map[identity.ID]netip.Addr{}, map[identity.ID]roster.Role{}
	}
	b.founding[m.ID], b.admins[m.ID] = m.IPv4, role
}

func (b *book) isFounding(id identity.ID) bool { return b.founding[id].IsValid() }

func (b *book) enter(d deed, signer identity.ID, entry uint64) {
	d.chain, d.entry, d.void = signer, entry, b.admins[signer] == roster.RoleNone
	b.deeds = append(b.deeds, d)
}

// cutOff voids what an admin signs beyond an entry, and gives the rest to keeper.
func (b *book) cutOff(admin identity.ID, seen uint64, undoSince time.Time, keeper identity.ID) {
	b.admins[admin] = roster.RoleNone
	for i := range b.deeds {
		if d := &b.deeds[i]; d.chain == admin {
			undone := d.kind == removal && !undoSince.IsZero() && !d.signed.Before(undoSince)
			d.chain, d.void = keeper, d.void || d.entry > seen || undone
		}
	}
}

func (b *book) recovered(heir identity.ID) {
	b.admins, b.heir = map[identity.ID]roster.Role{heir: roster.RoleFull}, true
}

// standing returns the texts of the deeds of a kind that count. A policy's subject does not matter.
func (b *book) standing(kind deedKind, subject identity.ID) (texts []string) {
	for _, d := range b.deeds {
		if !d.void && d.kind == kind && (d.subject == subject || kind == newPolicy) {
			texts = append(texts, d.text)
		}
	}
	return texts
}

func (b *book) isMember(id identity.ID) bool {
	admitted := b.isFounding(id) || b.standing(admission, id) != nil || b.standing(appointment, id) != nil
	return admitted && b.standing(removal, id) == nil
}

func (b *book) role(id identity.ID) roster.Role {
	if !b.heir && b.standing(appointment, id) != nil {
		return roster.RoleFull
	}
	return b.admins[id]
}

// judge lists the ways in which r departs from the book.
func (b *book) judge(r *roster.Roster) (faults []string) {
	check := func(holds bool, format string, args ...any) {
		if !holds {
			faults = append(faults, fmt.Sprintf(format, args...))
		}
	}
	// Which of several that count should win is the merge's business.
	oneOf := func(got string, want []string) bool { return slices.Contains(want, got) || got == "" && want == nil }

	ids := slices.Collect(maps.Keys(b.founding))
	for _, d := range b.deeds {
		if d.kind == admission || d.kind == appointment {
			ids = append(ids, d.subject)
		}
	}
	addrs, names := map[netip.Addr]bool{}, map[string]bool{}
	for _, id := range ids {
		m, listed := r.Member(id)
		check(listed == b.isMember(id), "%s is listed: %t, with %d removals that stand", id.Short(), listed, len(b.standing(removal, id)))
		check(r.Role(id) == b.role(id), "%s has the role %d, not %d", id.Short(), r.Role(id), b.role(id))
		if !listed {
			continue
		}
		check(!addrs[m.IPv4] && !addrs[m.IPv6] && !names[m.Name], "%s at %s is not the only one", m.Name, m.IPv4)
		addrs[m.IPv4], addrs[m.IPv6], names[m.Name] = true, true, true
		check(!b.isFounding(id) || m.IPv4 == b.founding[id], "%s was renumbered", m.Name)
		check(!strings.HasPrefix(m.Name, "v") || oneOf(m.Name, b.standing(renaming, id)), "the name %s does not count", m.Name)
		tags := append(slices.Clone(m.Tags), "")
		check(oneOf(tags[0], b.standing(tagging, id)), "%s has the tags %q, where %q count", id.Short(), m.Tags, b.standing(tagging, id))
	}
	check(r.Len() == len(names), "there are %d members, of whom %d are known", r.Len(), len(names))
	check(oneOf(r.Policy().Source, b.standing(newPolicy, identity.ID{})), "the policy is %q, which does not count", r.Policy().Source)
	return faults
}
