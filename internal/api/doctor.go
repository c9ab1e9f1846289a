package api

import (
	"net/http"
	"time"
)

// Doctor examines the machine and its network. Calls that come close together
// share one examination.
var Doctor = Route[None, Diagnosis]{http.MethodGet, "/v1/doctor", Anyone, 15 * time.Second}

// A Diagnosis is all that an examination found.
type Diagnosis struct {
	Findings []Finding `json:"findings"`
}

// A Finding is one thing learnt, in whole sentences.
type Finding struct {
	Topic   Topic   `json:"topic"`
	Verdict Verdict `json:"verdict"`
	Text    string  `json:"text"`
	Fix     string  `json:"fix,omitempty"` // what to do, unless the verdict is ok
}

// A Topic is what a finding is about. Several findings may share one.
type Topic string

// The topics. Later releases may add more.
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
	TopicAdmins      Topic = "admins"
	TopicPolicy      Topic = "policy"
)

// A Verdict says how bad a finding is.
type Verdict string

// The verdicts.
const (
	VerdictOK   Verdict = "ok"
	VerdictWarn Verdict = "warn" // it works, but could work better
	VerdictFail Verdict = "fail"
)
