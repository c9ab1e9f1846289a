package api

import (
	"net/http"
	"net/netip"
	"time"

	"tunneld/identity"
)

// The routes about people, and about when members have access.
var (
	ListUsers     = Route[None, Users]{http.MethodGet, "/v1/users", Anyone, 10 * time.Second}
	RemoveUser    = Route[UserRequest, RemovedUser]{http.MethodPost, "/v1/users/remove", Owner, 2 * time.Minute}
	AllowUser     = Route[UserRequest, Users]{http.MethodPost, "/v1/users/allow", Owner, 30 * time.Second}
	ExpireMember  = Route[ExpireRequest, Listing]{http.MethodPost, "/v1/members/expire", Owner, 30 * time.Second}
	ApproveMember = Route[MemberRequest, Listing]{http.MethodPost, "/v1/members/approve", Owner, 30 * time.Second}
	WhoIs         = Route[WhoIsRequest, Identity]{http.MethodPost, "/v1/whois", Anyone, 10 * time.Second}
)

// TopicAccess is the topic of findings on end dates and approvals.
const TopicAccess Topic = "access"

// An Inactivity is why a member carries no traffic. Later releases may add more.
type Inactivity string

// The inactivities.
const (
	InactivePending Inactivity = "pending" // it waits for an admin's approval
	InactiveEnded   Inactivity = "ended"   // its end date has passed, or its sign-in is over
	InactiveGateway Inactivity = "gateway" // it is the guest of an inactive member
)

// Users are the people of a session, by address.
type Users struct {
	Users   []User   `json:"users"`
	KeptOut []string `json:"kept_out"` // by RemoveUser
}

// A User is a person who has machines in the session.
type User struct {
	User     string    `json:"user"`
	Machines []Listing `json:"machines"`
}

// UserRequest names a person.
type UserRequest struct {
	User  string `json:"user"`
	Force bool   `json:"force,omitempty"` // for RemoveUser: raise the level even if that cuts off old nodes
}

// A RemovedUser is a person who is now kept out, and what went with them.
type RemovedUser struct {
	User    string    `json:"user"`
	Members []Listing `json:"members"` // their machines, and those machines' guests
	Invites []string  `json:"invites"` // the IDs of those that were revoked
}

// ExpireRequest says when a member's access ends.
type ExpireRequest struct {
	Member string    `json:"member"`          // a name, a virtual address or an ID
	Until  time.Time `json:"until,omitzero"`  // zero for never; a past time ends it now
	Force  bool      `json:"force,omitempty"` // raise the level even if that cuts off old nodes
}

// WhoIsRequest gives a virtual address, with or without a port.
type WhoIsRequest struct {
	Address string `json:"address"`
}

// An Identity is the member and the person behind an address.
type Identity struct {
	Name     string      `json:"name"`
	ID       identity.ID `json:"id"`
	IPv4     netip.Addr  `json:"ipv4"`
	IPv6     netip.Addr  `json:"ipv6"`
	User     string      `json:"user"` // empty if the member has none
	Tags     []string    `json:"tags"`
	Groups   []string    `json:"groups"`            // as the provider last gave them
	Gateway  string      `json:"gateway,omitempty"` // a guest's, which can send from its address
	Inactive Inactivity  `json:"inactive,omitempty"`
}
