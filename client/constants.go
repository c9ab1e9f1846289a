package client

import "tunneld/internal/api"

// The codes of errors. Treat an unknown one as CodeFailed.
const (
	CodeFailed     = api.CodeFailed
	CodeInvalid    = api.CodeInvalid
	CodeDenied     = api.CodeDenied
	CodeNoRoute    = api.CodeNoRoute
	CodeTimeout    = api.CodeTimeout
	CodeNoDaemon   = api.CodeNoDaemon
	CodeOffline    = api.CodeOffline
	CodePolicy     = api.CodePolicy
	CodeRefused    = api.CodeRefused
	CodeNoReceiver = api.CodeNoReceiver
)

// The states of a daemon.
const (
	StateNew     = api.StateNew
	StateDown    = api.StateDown
	StateUp      = api.StateUp
	StateRemoved = api.StateRemoved
)

// The paths to a peer.
const (
	PathIdle        = api.PathIdle
	PathDirect      = api.PathDirect
	PathRelay       = api.PathRelay
	PathUnreachable = api.PathUnreachable
	PathGuest       = api.PathGuest
)

// The states of an invite.
const (
	InviteOpen    = api.InviteOpen
	InviteUsed    = api.InviteUsed
	InviteExpired = api.InviteExpired
	InviteRevoked = api.InviteRevoked
)

// The topics of findings. Later releases may add more.
const (
	TopicDaemon      = api.TopicDaemon
	TopicIPv4        = api.TopicIPv4
	TopicIPv6        = api.TopicIPv6
	TopicUDP         = api.TopicUDP
	TopicNAT         = api.TopicNAT
	TopicPortMapping = api.TopicPortMapping
	TopicMTU         = api.TopicMTU
	TopicServer      = api.TopicServer
	TopicFirewall    = api.TopicFirewall
	TopicNames       = api.TopicNames
	TopicRoutes      = api.TopicRoutes
	TopicAdmins      = api.TopicAdmins
	TopicPolicy      = api.TopicPolicy
)

// The verdicts of findings.
const (
	VerdictOK   = api.VerdictOK
	VerdictWarn = api.VerdictWarn
	VerdictFail = api.VerdictFail
)
