package client

import (
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

// Settings holds the values of `tunneld set` by name, each as JSON.
type Settings = settings.Values

// What calls take. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// ConnectRequest gives a member's direct address.
	ConnectRequest = api.ConnectRequest
	// DialRequest names a TCP port of a member.
	DialRequest = api.DialRequest
	// ExitNodeRequest chooses an exit node.
	ExitNodeRequest = api.ExitNodeRequest
	// ExplainRequest describes a flow.
	ExplainRequest = api.ExplainRequest
	// GuestRequest describes a new guest. Its private key stays with the caller.
	GuestRequest = api.GuestRequest
	// HostOptions shape a new session. With neither Direct nor Rendezvous, a
	// rendezvous runs inside the daemon.
	HostOptions = api.HostOptions
	// InviteRequest asks the host for an invite.
	InviteRequest = api.InviteRequest
	// LeaveRequest gives the membership up.
	LeaveRequest = api.LeaveRequest
	// MemberRequest names a member, and what it is to become.
	MemberRequest = api.MemberRequest
	// PastPolicyRequest names a policy in the log, by one of its fields.
	PastPolicyRequest = api.PastPolicyRequest
	// PingRequest asks for one ping.
	PingRequest = api.PingRequest
	// PolicyRequest carries the text of a policy.
	PolicyRequest = api.PolicyRequest
	// WhoRequest names a place, and perhaps a port.
	WhoRequest = api.WhoRequest
	// ReceiveRequest waits for one transfer.
	ReceiveRequest = api.ReceiveRequest
	// RemoveMembersRequest names members that are removed together, or not at all.
	RemoveMembersRequest = api.RemoveMembersRequest
	// RestoreRequest makes this machine the host of a backup's session.
	RestoreRequest = api.RestoreRequest
	// RevokeRequest names an invite by its ID or its whole text.
	RevokeRequest = api.RevokeRequest
	// RouteRequest names routes of one member.
	RouteRequest = api.RouteRequest
	// SendRequest names who is to receive files.
	SendRequest = api.SendRequest
	// ServerRequest gives a locator. RemoveServer also takes an ID, an address, or
	// "embedded".
	ServerRequest = api.ServerRequest
	// UpRequest hosts if Host is set, joins if Invite is, and otherwise resumes.
	UpRequest = api.UpRequest
)

// What calls return, and its parts. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// A Backup is the content of a backup file. It holds the host's private key.
	Backup = api.Backup
	// A Code sorts errors for programs. Treat an unknown one as CodeFailed.
	Code = api.Code
	// A Departure says how leaving went.
	Departure = api.Departure
	// A Destination is where a route leads: a network, or the internet. As text it
	// is a CIDR or "exit". The zero value is neither.
	Destination = api.Destination
	// A Diagnosis is all that an examination found.
	Diagnosis = api.Diagnosis
	// An Error is the body of every response but a successful one. Its message may
	// quote a peer or a server.
	Error = api.Error
	// An Event is one change of the roster. Later versions add kinds.
	Event = api.Event
	// ExitNode is the member that this machine has chosen as its exit. Only its ID
	// is known once it has left the session.
	ExitNode = api.ExitNode
	// Explanation says whether a flow may be opened.
	Explanation = api.Explanation
	// Exposed lists exposures in the order of their ports.
	Exposed = api.Exposed
	// An Exposure lets peers reach a TCP port on the loopback of a userspace member.
	Exposure = api.Exposure
	// A Finding is one thing learnt, in whole sentences.
	Finding = api.Finding
	// A Guest is a new guest, with the public part of its configuration.
	Guest = api.Guest
	// Invite is a new invite. Its text is a secret, and is shown only here.
	Invite = api.Invite
	// InviteState says whether an invite works.
	InviteState = api.InviteState
	// Invites are those that the host remembers, the oldest first.
	Invites = api.Invites
	// An IssuedInvite is an invite without its secret.
	IssuedInvite = api.IssuedInvite
	// A ListedServer is a rendezvous of the session.
	ListedServer = api.ListedServer
	// A Listing is all that the roster says of a member.
	Listing = api.Listing
	// Log is the session's history, the oldest first.
	Log = api.Log
	// Member is an entry of the roster.
	Member = api.Member
	// Members is the roster, by name.
	Members = api.Members
	// A Partner is the other end of a transfer.
	Partner = api.Partner
	// Path is the way that traffic to a peer takes.
	Path = api.Path
	// Peer is another member, as this node sees it.
	Peer = api.Peer
	// A Place is where the caller would stand in the line for files.
	Place = api.Place
	// Policy is the policy in force.
	Policy = api.Policy
	// PolicyReport is the judgement on a policy, which is fit if it has no errors.
	PolicyReport = api.PolicyReport
	// PolicyDiff is what a policy would change.
	PolicyDiff = api.PolicyDiff
	// Reachers are the members that may reach a place, once for each rule.
	Reachers = api.Reachers
	// Pong is one answer to a ping.
	Pong = api.Pong
	// Proxy says where the daemon serves SOCKS5 and HTTP CONNECT.
	Proxy = api.Proxy
	// A RouteSet is all that one member offers.
	RouteSet = api.RouteSet
	// RouteStatus is one destination through one member.
	RouteStatus = api.RouteStatus
	// A StaticRoute leads from a LAN into the tunnel.
	StaticRoute = api.StaticRoute
	// Routing is the session's routes as this machine sees them.
	Routing = api.Routing
	// Server is a rendezvous, as this node sees it.
	Server = api.Server
	// Servers are the rendezvous servers that the roster names.
	Servers = api.Servers
	// State is where a daemon stands.
	State = api.State
	// Status describes a daemon and its session.
	Status = api.Status
	// A Topic is what a finding is about. Several findings may share one.
	Topic = api.Topic
	// UpResult is the status after an up, with a first invite if it asked to host.
	UpResult = api.UpResult
	// A Verdict says how bad a finding is.
	Verdict = api.Verdict
)

// ParseDestination reads a CIDR, one address, or "exit".
func ParseDestination(text string) (Destination, error) { return api.ParseDestination(text) }
