package doctor

// A Finding is one thing learnt, in whole sentences.
type Finding struct {
	Topic   Topic
	Verdict Verdict
	Text    string
	Fix     string // what to do, unless the verdict is ok
}

// A Topic is what a finding is about. Programs read it, so none is ever renamed.
type Topic string

// The topics.
const (
	TopicDaemon      Topic = "daemon"
	TopicIPv4        Topic = "ipv4"
	TopicIPv6        Topic = "ipv6"
	TopicUDP         Topic = "udp"
	TopicNAT         Topic = "nat"
	TopicPortMapping Topic = "portmap"
	TopicMTU         Topic = "mtu"
	TopicServer      Topic = "server"
	TopicFirewall    Topic = "firewall"
	TopicNames       Topic = "names"
	TopicFlows       Topic = "flows"
	TopicRelays      Topic = "relays"
	TopicRoutes      Topic = "routes"
	TopicAdmins      Topic = "admins"
	TopicPolicy      Topic = "policy"
	TopicPortal      Topic = "portal"
	TopicSignIn      Topic = "signin"
)

// A Verdict says how bad a finding is.
type Verdict string

// The verdicts.
const (
	VerdictOK   Verdict = "ok"
	VerdictWarn Verdict = "warn" // it works, but could work better
	VerdictFail Verdict = "fail"
)
