package authority

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
)

// A MemberEdit is an Edit of one member.
type MemberEdit func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error)

// OfMember returns the Edit of the member that a person calls who.
func OfMember(who string, edit MemberEdit) Edit {
	return func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		m, ok := r.Find(who)
		if !ok {
			return nil, noMember(who)
		}
		return edit(r, key, m)
	}
}

func noMember(who string) error {
	return fmt.Errorf("no member has the name, address or ID %.80q; `tunneld members` lists them", who)
}

// RemoveMember removes a member for good, and returns it as it was.
func (a *Authority) RemoveMember(who string) (removed roster.Member, err error) {
	err = a.enforce("members remove", OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		removed = m
		return r.Remove(key, m.ID, roster.ReasonRemoved, time.Now())
	}))
	return removed, err
}

// RemoveMembers removes all that who names, or none. Each is a member, or "tag:" and a tag.
func (a *Authority) RemoveMembers(who []string) (removed []roster.Member, err error) {
	err = a.enforce("members remove", func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		if removed, err = selectMembers(r, who); err != nil {
			return nil, fmt.Errorf("nobody was removed: %w", err)
		}
		for _, m := range removed {
			if r, err = r.Remove(key, m.ID, roster.ReasonRemoved, time.Now()); err != nil {
				return nil, fmt.Errorf("nobody was removed, because of %s: %w", m.Name, err)
			}
		}
		return r, nil
	})
	if err != nil && !errors.Is(err, store.ErrPostponed) {
		return nil, err
	}
	return removed, err
}

// selectMembers returns each member once, in order of name.
func selectMembers(r *roster.Roster, who []string) (members []roster.Member, _ error) {
	for _, one := range slices.Compact(slices.Sorted(slices.Values(who))) {
		tag, tagged := strings.CutPrefix(strings.ToLower(strings.TrimSpace(one)), "tag:")
		if !tagged {
			m, ok := r.Find(one)
			if !ok {
				return nil, noMember(one)
			}
			members = append(members, m)
			continue
		}
		before := len(members)
		for m := range r.Members() {
			if slices.Contains(m.Tags, tag) {
				members = append(members, m)
			}
		}
		if len(members) == before {
			return nil, fmt.Errorf("no member has the tag %.80q; `tunneld members` lists the tags", tag)
		}
	}
	slices.SortFunc(members, func(a, b roster.Member) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(members, func(a, b roster.Member) bool { return a.ID == b.ID }), nil
}

// An Edited is a member as a change has left it.
type Edited struct {
	roster.Member
	Notices []string // of the policy's tests that the change has made fail
}

// RenameMember gives a member another name.
func (a *Authority) RenameMember(who, name string) (Edited, error) {
	return a.editMember("members rename", who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		return r.Rename(key, m.ID, name, time.Now())
	})
}

// TagMember replaces a member's tags.
func (a *Authority) TagMember(who string, tags []string) (Edited, error) {
	return a.editMember("members tag", who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		return r.SetTags(key, m.ID, tags, time.Now())
	})
}

// AddressMember gives a member other addresses. If that is this node, it is then outdated.
func (a *Authority) AddressMember(who string, addr netip.Addr) (roster.Member, error) {
	edited, err := a.editMember("members address", who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		return r.SetAddress(key, m.ID, addr, time.Now())
	})
	if err == nil && edited.ID != a.Roster.Self() {
		a.Control.Open(edited.ID) // which brings it the roster
	}
	return edited.Member, err
}

// editMember holds edit to the policy's tests.
func (a *Authority) editMember(command, who string, edit MemberEdit) (edited Edited, err error) {
	err = a.Change(command, OfMember(who, func(r *roster.Roster, key identity.Key, m roster.Member) (*roster.Roster, error) {
		next, err := edit(r, key, m)
		if err == nil {
			edited.Member, _ = next.Member(m.ID)
			edited.Notices, err = a.Tests.VetMember(r, next, m.ID)
		}
		return next, err
	}))
	return edited, err
}

// Admit returns once the joiner is a member on disk.
// It goes by the log too, which remembers the removals that the roster has forgotten.
func (a *Authority) Admit(j roster.Joiner) error {
	return a.Roster.Change(a.sign("up", roster.RoleAdmit, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if _, removed, err := a.Store.RemovedBy(j.ID); !r.Has(j.ID) && (removed || err != nil) {
			return nil, cmp.Or(err, roster.ErrRemoved)
		}
		next, m, err := r.AdmitJoiner(key, j, time.Now())
		if _, heir := m.Forerunner(); err == nil && next != r && !heir {
			_, err = a.Tests.VetMember(r, next, j.ID)
		}
		return next, err
	}))
}

func (a *Authority) serveLeave(s *mux.Stream) {
	if err := a.remove(s.Peer(), roster.ReasonLeft); err != nil {
		a.Log.Warn("a member cannot leave", "peer", s.Peer().Short(), "err", err)
	}
}

func (a *Authority) remove(id identity.ID, reason roster.Reason) error {
	return a.Roster.Change(a.sign("members remove", roster.RoleAdmit, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.Remove(key, id, reason, time.Now())
	}))
}
