package doctor

import (
	"fmt"
	"net/netip"
	"strings"

	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
)

// maxListed is how many networks or members of one kind are named.
const maxListed = 4

// An Overlap is how the session's range stands with the machine's own networks.
// See [lans.Overlap].
type Overlap struct {
	Range          netip.Prefix
	Within, Around []netip.Prefix
	Lost           []LostAddress
	Err            error
}

// A LostAddress is a member's that does not lead to it.
type LostAddress struct {
	Addr   netip.Addr
	Member roster.Member
	Self   bool
	Rival  lans.Rival
}

// Findings has none if nothing overlaps.
func (o Overlap) Findings() (findings []Finding) {
	const topic, part = TopicRoutes, "renumber that network, or host the session with another --range."
	if o.Err != nil {
		findings = append(findings, Fail(topic, "Run `sudo tunneld down` and `sudo tunneld up`.",
			"Members' addresses may lead to other machines: cannot %v.", o.Err))
	}
	for _, lost := range o.Lost[:min(len(o.Lost), maxListed)] {
		if lost.Self {
			findings = append(findings, Fail(topic, "Run `sudo tunneld down` while on this network, or "+part,
				"This machine's address in the session, %s, is also %s, so that network may not work.", lost.Addr, lost.Rival))
		} else {
			findings = append(findings, Fail(topic, fmt.Sprintf("Reach it at %s, or %s", lost.Member.IPv6, part),
				"%s does not lead to %s: that address is %s.", lost.Addr, lost.Member.Name, lost.Rival))
		}
	}
	if more := len(o.Lost) - maxListed; more > 0 {
		findings = append(findings, Fail(topic, "To mend that, "+part, "The addresses of %d more members do not lead to them.", more))
	}
	if len(o.Within) > 0 {
		findings = append(findings, Warn(topic, "To reach both, "+part,
			"The session's range %s overlaps this machine's network %s. Machines there that have a member's address cannot be reached.", o.Range, list(o.Within)))
	}
	if len(o.Around) > 0 {
		findings = append(findings, OK(topic, "The session's addresses win over this machine's wider route to %s.", list(o.Around)))
	}
	return findings
}

func list(networks []netip.Prefix) string {
	var texts []string
	for _, p := range networks[:min(len(networks), maxListed)] {
		texts = append(texts, p.String())
	}
	if more := len(networks) - maxListed; more > 0 {
		texts = append(texts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(texts, ", ")
}
