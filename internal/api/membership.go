package api

import (
	"net/http"
	"net/netip"
	"time"

	"tunneld/identity"
)

// The routes that manage who is in a session, and through which servers.
var (
	ListMembers   = Route[None, Members]{http.MethodGet, "/v1/members", Anyone, 10 * time.Second}
	RemoveMember  = Route[MemberRequest, Listing]{http.MethodPost, "/v1/members/remove", Owner, 30 * time.Second}
	RemoveMembers = Route[RemoveMembersRequest, Members]{http.MethodPost, "/v1/members/remove-several", Owner, 2 * time.Minute}
	RenameMember  = Route[MemberRequest, Listing]{http.MethodPost, "/v1/members/rename", Owner, 30 * time.Second}
	TagMember     = Route[MemberRequest, Listing]{http.MethodPost, "/v1/members/tag", Owner, 30 * time.Second}
	AddressMember = Route[MemberRequest, Listing]{http.MethodPost, "/v1/members/address", Owner, 30 * time.Second}
	ListInvites   = Route[None, Invites]{http.MethodGet, "/v1/invites", Owner, 10 * time.Second}
	RevokeInvite  = Route[RevokeRequest, IssuedInvite]{http.MethodPost, "/v1/invites/revoke", Owner, 30 * time.Second}
	ListServers   = Route[None, Servers]{http.MethodGet, "/v1/servers", Anyone, 10 * time.Second}
	AddServer     = Route[ServerRequest, Servers]{http.MethodPost, "/v1/servers/add", Owner, 30 * time.Second}
	RemoveServer  = Route[ServerRequest, Servers]{http.MethodPost, "/v1/servers/remove", Owner, 30 * time.Second}
	GetLog        = Route[None, Log]{http.MethodGet, "/v1/log", Owner, 30 * time.Second}
	Leave         = Route[LeaveRequest, Departure]{http.MethodPost, "/v1/leave", Owner, time.Minute}
	GetBackup     = Route[None, Backup]{http.MethodGet, "/v1/backup", Owner, time.Minute}
	Restore       = Route[RestoreRequest, Status]{http.MethodPost, "/v1/restore", Owner, time.Minute}
)

// Members is the roster, by name.
type Members struct {
	Members []Listing `json:"members"`
	Review  *Review   `json:"review,omitempty"` // after a removal that took in admins
}

// A Listing is all that the roster says of a member.
type Listing struct {
	Member
	Tags      []string  `json:"tags"`
	Ephemeral bool      `json:"ephemeral"`
	Relay     bool      `json:"relay,omitempty"`
	Joined    time.Time `json:"joined"`
	Groups    []string  `json:"groups,omitempty"` // of its user, as the provider last gave them
	Why       string    `json:"why,omitempty"`    // it is inactive, and what would change that
	// FailingTests tell of the policy's tests that a change of the member has just made fail.
	FailingTests []string `json:"failing_tests,omitempty"`
	Review       *Review  `json:"review,omitempty"` // after the removal of this one member, if it was an admin

	// Only the list of all members has the rest.
	Admin    AdminRole `json:"admin,omitempty"`   // empty at level 1, where the host is the only one
	Version  string    `json:"version,omitempty"` // of tunneld, as it last told an admin
	System   string    `json:"system,omitempty"`
	Online   bool      `json:"online,omitempty"`
	Unknown  bool      `json:"unknown,omitempty"`  // as in Peer
	LastSeen time.Time `json:"last_seen,omitzero"` // zero if it is online, or if that is not known
}

// RemoveMembersRequest names members that are removed together, or not at all.
type RemoveMembersRequest struct {
	Members []string `json:"members"` // each a name, a virtual address, an ID or tag:NAME
}

// MemberRequest names a member, and what it is to become.
type MemberRequest struct {
	Member  string     `json:"member"`           // a name, a virtual address or an ID
	Name    string     `json:"name,omitempty"`   // for RenameMember
	Tags    []string   `json:"tags,omitempty"`   // for TagMember; they replace the old ones
	Address netip.Addr `json:"address,omitzero"` // for AddressMember
}

// InviteState says whether an invite works.
type InviteState string

// The states of an invite.
const (
	InviteOpen    InviteState = "open"
	InviteUsed    InviteState = "used"
	InviteExpired InviteState = "expired"
	InviteRevoked InviteState = "revoked"
)

// Invites are those that the host remembers, the oldest first.
type Invites struct {
	Invites []IssuedInvite `json:"invites"`
}

// An IssuedInvite is an invite without its secret.
type IssuedInvite struct {
	ID        string        `json:"invite_id"`
	State     InviteState   `json:"state"`
	Uses      int           `json:"uses"`
	Used      int           `json:"used"`
	Created   time.Time     `json:"created"`
	Expires   time.Time     `json:"expires"`
	Name      string        `json:"name,omitempty"`
	Tags      []string      `json:"tags"`
	Ephemeral bool          `json:"ephemeral"`
	User      string        `json:"user,omitempty"`
	Lasts     time.Duration `json:"lasts_ns,omitempty"`
	Approve   bool          `json:"approve,omitempty"`
	Needs     Credential    `json:"needs,omitempty"` // beside the invite
	Replaces  identity.ID   `json:"replaces,omitzero"`
}

// RevokeRequest names an invite by its ID or its whole text.
type RevokeRequest struct {
	Invite string `json:"invite"`
}

// Servers are the rendezvous servers that the roster names.
type Servers struct {
	Servers []ListedServer `json:"servers"`
	Notices []string       `json:"notices,omitempty"`
}

// A ListedServer is a rendezvous of the session.
type ListedServer struct {
	ID        identity.ID `json:"id"`
	Addresses []string    `json:"addresses"`
	Embedded  bool        `json:"embedded,omitempty"` // it runs inside this daemon
	Connected bool        `json:"connected"`
	Home      bool        `json:"home,omitempty"`  // as in Server
	Spare     bool        `json:"spare,omitempty"` // this node keeps to others, so it is not connected
}

// ServerRequest gives a locator. RemoveServer also takes an ID, an address, or
// "embedded".
type ServerRequest struct {
	Server string `json:"server"`
}

// Log is the session's history, the oldest first.
type Log struct {
	Events []Event `json:"events"`
}

// An Event is one change of the roster. Later versions add kinds.
type Event struct {
	Time   time.Time   `json:"time"` // by its admin's clock
	Kind   string      `json:"kind"`
	Member identity.ID `json:"member,omitzero"`
	Name   string      `json:"name,omitempty"`
	Detail string      `json:"detail,omitempty"`
	// By is the admin that signed it, Admin its name at the time, and User the local user
	// who gave the command. Any of them may be unknown.
	By    identity.ID `json:"by,omitzero"`
	Admin string      `json:"admin,omitempty"`
	User  string      `json:"user,omitempty"`
	Void  bool        `json:"void,omitempty"` // a revocation or a recovery has undone it
}

// LeaveRequest gives the membership up.
type LeaveRequest struct {
	Force bool `json:"force,omitempty"` // even as a host that has members
	Local bool `json:"local,omitempty"` // without telling the host
}

// A Departure says how leaving went.
type Departure struct {
	Session  identity.Session `json:"session,omitzero"` // zero if the machine was in none
	HostTold bool             `json:"host_told"`
	Notices  []string         `json:"notices,omitempty"`
}

// MaxBackup is the most bytes in a backup.
const MaxBackup = 64 << 20

// A Backup is the content of a backup file. It holds the host's private key.
type Backup struct {
	Session identity.Session `json:"session"`
	Members int              `json:"members"`
	Data    []byte           `json:"data,omitempty"`
	// EventsLeftOut is how many of the log's oldest events did not fit.
	EventsLeftOut int `json:"events_left_out,omitempty"`
}

// A BackupCheck says what restoring a backup would do.
type BackupCheck struct {
	Session     identity.Session `json:"session"`
	Host        string           `json:"host"`
	HostState   HostState        `json:"host_state"`
	Members     int              `json:"members"`
	OpenInvites int              `json:"open_invites"`
	Changed     time.Time        `json:"changed"` // the session's last change before the backup
}

// HostState says whether the host that made a backup still runs.
type HostState string

// The states of a host.
const (
	HostOnline  HostState = "online"
	HostSilent  HostState = "silent"
	HostUnknown HostState = "unknown" // its rendezvous is too old to say
)

// RestoreRequest makes this machine the host of a backup's session.
type RestoreRequest struct {
	Data      []byte   `json:"data"`
	Advertise []string `json:"advertise,omitempty"`
}

func (RestoreRequest) maxSize() int64 { return MaxBackup/3*4 + MaxRequest }
