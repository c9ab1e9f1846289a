package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/invite"
	"tunneld/internal/roster"
)

// MustHost refuses anyone but the host, and says where to run the command.
func MustHost(r *roster.Roster, self identity.ID, command string) error {
	if host := r.Host(); host.ID != self {
		return fmt.Errorf("only the session's host can do that; run `tunneld %s` on %s", command, host.Name)
	}
	return nil
}

// ListMembers describes every member of r.
func ListMembers(r *roster.Roster) (list api.Members) {
	for m := range r.Members() {
		list.Members = append(list.Members, listMember(r, m))
	}
	slices.SortFunc(list.Members, func(a, b api.Listing) int { return strings.Compare(a.Name, b.Name) })
	return list
}

func listMember(r *roster.Roster, m roster.Member) api.Listing {
	return api.Listing{Member: describeMember(r, m), Tags: append([]string{}, m.Tags...), Ephemeral: m.Ephemeral, Joined: m.Joined}
}

// RemoveMember removes a member for good, and returns it as it was.
func (n *Node) RemoveMember(req api.MemberRequest) (api.Listing, error) {
	return n.editMember(n.enforce, "members remove", req.Member, func(r *roster.Roster, id identity.ID) (*roster.Roster, error) {
		return r.Remove(n.key, id, roster.ReasonRemoved, time.Now())
	})
}

// RenameMember gives a member another name.
func (n *Node) RenameMember(req api.MemberRequest) (api.Listing, error) {
	return n.editMember(n.ledger.change, "members rename", req.Member, func(r *roster.Roster, id identity.ID) (*roster.Roster, error) {
		return r.Rename(n.key, id, req.Name, time.Now())
	})
}

// TagMember replaces a member's tags.
func (n *Node) TagMember(req api.MemberRequest) (api.Listing, error) {
	return n.editMember(n.ledger.change, "members tag", req.Member, func(r *roster.Roster, id identity.ID) (*roster.Roster, error) {
		return r.SetTags(n.key, id, req.Tags, time.Now())
	})
}

// A changer is ledger.change or core.enforce.
type changer func(edit func(*roster.Roster) (*roster.Roster, error)) error

func (c *core) editMember(change changer, command, who string, edit func(*roster.Roster, identity.ID) (*roster.Roster, error)) (listed api.Listing, err error) {
	err = change(func(r *roster.Roster) (*roster.Roster, error) {
		if err := MustHost(r, c.self, command); err != nil {
			return nil, err
		}
		m, ok := findMember(r, strings.TrimSpace(who))
		if !ok {
			return nil, fmt.Errorf("no member has the name, address or ID %.80q; `tunneld members` lists them", who)
		}
		r, err := edit(r, m.ID)
		if err != nil {
			return nil, err
		}
		if edited, stays := r.Member(m.ID); stays {
			m = edited
		}
		listed = listMember(r, m)
		return r, nil
	})
	return listed, err
}

// ListInvites describes the invites that r remembers.
func ListInvites(r *roster.Roster) api.Invites {
	invites := []api.IssuedInvite{}
	for inv := range r.Invites() {
		invites = append(invites, listInvite(inv))
	}
	slices.SortStableFunc(invites, func(a, b api.IssuedInvite) int { return a.Created.Compare(b.Created) })
	return api.Invites{Invites: invites}
}

func listInvite(inv roster.Invite) api.IssuedInvite {
	state := api.InviteOpen
	switch err := inv.Check(time.Now()); {
	case errors.Is(err, roster.ErrInviteRevoked):
		state = api.InviteRevoked
	case errors.Is(err, roster.ErrInviteUsed):
		state = api.InviteUsed
	case err != nil:
		state = api.InviteExpired
	}
	return api.IssuedInvite{
		ID: inv.ID(), State: state, Uses: inv.Uses, Used: inv.Used, Created: inv.Created, Expires: inv.Expires,
		Name: inv.Name, Tags: append([]string{}, inv.Tags...), Ephemeral: inv.Ephemeral,
	}
}

// RevokeInvite stops an invite from admitting anyone else.
func (n *Node) RevokeInvite(req api.RevokeRequest) (listed api.IssuedInvite, err error) {
	err = n.enforce(func(r *roster.Roster) (*roster.Roster, error) {
		if err := MustHost(r, n.self, "invite revoke"); err != nil {
			return nil, err
		}
		inv, _ := r.InviteByID(req.Invite)
		if whole, err := invite.Parse(req.Invite); err == nil {
			inv.Key = whole.Key()
		}
		r, err := r.RevokeInvite(n.key, inv.Key, time.Now())
		if err == nil {
			inv, _ = r.Invite(inv.Key)
			listed = listInvite(inv)
		}
		return r, err
	})
	return listed, err
}
