package status

import (
	"errors"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/punch"
)

// Describe returns the status of a member that is down.
func Describe(r *roster.Roster, self identity.ID) api.Status {
	report := api.Status{State: api.StateDown, Session: r.Session(), Peers: make([]api.Peer, 0, r.Len())}
	for m := range r.Members() {
		if m.ID == self {
			report.Self = Member(r, m)
		} else {
			report.Peers = append(report.Peers, api.Peer{Member: Member(r, m), Path: api.PathIdle})
		}
	}
	slices.SortFunc(report.Peers, func(a, b api.Peer) int { return strings.Compare(a.Name, b.Name) })
	return report
}

// Member describes a member of r, or one that was.
func Member(r *roster.Roster, m roster.Member) api.Member {
	described := api.Member{Name: m.Name, ID: m.ID, IPv4: m.IPv4, IPv6: m.IPv6, Host: m.ID == r.Host().ID, User: m.Person.User, Ends: m.Ends()}
	switch now := time.Now(); {
	case m.Standing.Pending:
		described.Inactive = api.InactivePending
	case !m.Active(now):
		described.Inactive = api.InactiveEnded
	case m.Guest != nil && r.WhyInactive(m.ID, now) != nil:
		described.Inactive = api.InactiveGateway
	}
	if m.Guest != nil {
		gateway, _ := r.Member(m.Guest.Gateway)
		described.Gateway = gateway.Name
	}
	return described
}

// ListMembers describes every member of r. A status says who is online and whom the
// servers have seen, and recent whom this machine has.
func ListMembers(r *roster.Roster, report api.Status, recent []store.Recent) (list api.Members) {
	online, seen := map[identity.ID]bool{report.Self.ID: report.State == api.StateUp}, map[identity.ID]time.Time{}
	unknown := map[identity.ID]bool{}
	for _, peer := range report.Peers {
		online[peer.ID], unknown[peer.ID], seen[peer.ID] = peer.Online, peer.Unknown, peer.LastSeen
	}
	for _, peer := range recent {
		if peer.Seen.After(seen[peer.ID]) {
			seen[peer.ID] = peer.Seen.Truncate(time.Second)
		}
	}
	for m := range r.Members() {
		listed := Listing(r, m)
		listed.Version, listed.System, listed.Online = m.Software.Version, m.Software.System, online[m.ID]
		if !listed.Online {
			listed.Unknown, listed.LastSeen = unknown[m.ID], seen[m.ID]
		}
		if r.Level() > roster.Level1 {
			listed.Admin = roles[r.Role(m.ID)]
		}
		list.Members = append(list.Members, listed)
	}
	slices.SortFunc(list.Members, func(a, b api.Listing) int { return strings.Compare(a.Name, b.Name) })
	return list
}

var roles = map[roster.Role]api.AdminRole{roster.RoleFull: api.AdminFull, roster.RoleAdmit: api.AdminAdmit}

// Self describes a member that is down.
func Self(r *roster.Roster, id identity.ID) api.Self {
	m, _ := r.Member(id)
	return api.Self{Member: Member(r, m), State: api.StateDown, Session: r.Session(), Domain: r.Domain(), Admin: roles[r.Role(id)]}
}

// Listing is Member, with all else that the roster says.
func Listing(r *roster.Roster, m roster.Member) api.Listing {
	listed := api.Listing{Member: Member(r, m), Tags: append([]string{}, m.Tags...), Ephemeral: m.Ephemeral, Joined: m.Joined, Groups: m.Person.Groups}
	listed.Relay = m.Relay != nil
	if why := r.WhyInactive(m.ID, time.Now()); why != nil {
		listed.Why = why.Error()
	}
	return listed
}

// ListInvites describes the invites that r remembers.
func ListInvites(r *roster.Roster) api.Invites {
	invites := []api.IssuedInvite{}
	for inv := range r.Invites() {
		invites = append(invites, Invite(inv))
	}
	slices.SortStableFunc(invites, func(a, b api.IssuedInvite) int { return a.Created.Compare(b.Created) })
	return api.Invites{Invites: invites}
}

// Invite describes an invite without its secret.
func Invite(inv roster.Invite) api.IssuedInvite {
	state := api.InviteOpen
	switch err := inv.Check(time.Now()); {
	case errors.Is(err, roster.ErrInviteRevoked):
		state = api.InviteRevoked
	case errors.Is(err, roster.ErrInviteUsed):
		state = api.InviteUsed
	case err != nil:
		state = api.InviteExpired
	}
	var needs api.Credential
	if inv.SignIn {
		needs = api.CredentialSignIn
	} else if inv.Trust != nil {
		needs = api.CredentialToken
	}
	return api.IssuedInvite{
		ID: inv.ID(), State: state, Uses: inv.Uses, Used: inv.Used, Created: inv.Created, Expires: inv.Expires,
		Name: inv.Name, Tags: append([]string{}, inv.Tags...), Ephemeral: inv.Ephemeral, Needs: needs,
		User: inv.User, Lasts: inv.Lasts, Approve: inv.Approve, Replaces: inv.Replaces,
	}
}

// ListServers describes the servers of r. A status has the live ones.
func ListServers(r *roster.Roster, embedded identity.ID, live []api.Server) api.Servers {
	servers := []api.ListedServer{}
	few := slices.ContainsFunc(live, func(l api.Server) bool { return l.Home })
	for _, s := range r.Servers() {
		listed := api.ListedServer{ID: s.ID, Addresses: s.Addrs, Embedded: s.ID == embedded, Spare: few}
		if i := slices.IndexFunc(live, func(l api.Server) bool { return l.ID == s.ID }); i >= 0 {
			listed.Connected, listed.Home, listed.Spare = live[i].Connected, live[i].Home, false
		}
		servers = append(servers, listed)
	}
	return api.Servers{Servers: servers}
}

func describePath(kind punch.PathKind) api.Path {
	switch kind {
	case punch.Direct:
		return api.PathDirect
	case punch.Relay:
		return api.PathRelay
	case punch.Unreachable:
		return api.PathUnreachable
	}
	return api.PathIdle
}

// via names the member that relays a path, if one does.
func via(r *roster.Roster, path punch.Path) string {
	if path.Via == (identity.ID{}) {
		return ""
	}
	m, _ := r.Member(path.Via)
	return m.Name
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Diagnosis describes what doctor has found.
func Diagnosis(findings []doctor.Finding) (d api.Diagnosis) {
	for _, f := range findings {
		d.Findings = append(d.Findings, api.Finding{Topic: api.Topic(f.Topic), Verdict: api.Verdict(f.Verdict), Text: f.Text, Fix: f.Fix})
	}
	return d
}
