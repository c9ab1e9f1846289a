package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/internal/machine/portmap"
	"tunneld/punch"
	"tunneld/rendezvous"
)

const (
	slowServer  = 200 * time.Millisecond
	ethernetMTU = 1500
)

// A Server is our standing with a rendezvous. Err is set unless it has accepted us.
type Server struct {
	punch.ServerStatus
	Embedded bool // it runs inside this daemon
	Home     bool // it is one of the few that this node keeps to in a large session
}

// A Network is what a running node has found out.
type Network struct {
	Port    uint16
	Servers []Server
	Checkup punch.Checkup  // zero if no server could help
	Mapping portmap.Status // zero if NoPortMap is set
	// The daemon's flags.
	NoPortMap, NoSpray bool
}

// Findings judges the network.
func (n Network) Findings() []Finding {
	findings := []Finding{n.udp(), n.nat(), n.mapping()}
	if n.Checkup.MTU > 0 {
		findings = append(findings, n.mtu())
	}
	for _, server := range n.Servers {
		findings = append(findings, server.finding())
	}
	return findings
}

func (n Network) forward() string {
	if n.behindTwoNATs() {
		return fmt.Sprintf("forward UDP %d on both routers, from the outer to the inner and from there to this machine", n.Port)
	}
	return fmt.Sprintf("forward UDP %d to this machine on each router between it and the internet", n.Port)
}

// behindTwoNATs is known only if the nearer router tells its outside address.
func (n Network) behindTwoNATs() bool {
	outside, public := n.Mapping.Outside, n.Checkup.Public
	return errors.As(n.Mapping.Err, new(portmap.PrivateError)) || outside.IsValid() && public.IsValid() && public != outside.Addr()
}

func (n Network) udp() Finding {
	remote := slices.DeleteFunc(slices.Clone(n.Servers), func(s Server) bool { return s.Embedded })
	const allow = "Allow outgoing UDP, and the replies to it, in the firewalls of this machine and its network."
	switch {
	case len(remote) == 0:
		return OK(TopicUDP, "Listening on port %d. The session has no rendezvous elsewhere to test it from.", n.Port)
	case slices.ContainsFunc(remote, func(s Server) bool { return s.Bound && !s.TCP }):
		return OK(TopicUDP, "UDP from port %d reaches a rendezvous, and replies come back.", n.Port)
	case slices.ContainsFunc(remote, func(s Server) bool { return s.Bound }):
		return Warn(TopicUDP, allow, "UDP does not get through, so traffic is relayed over TCP, which is slower.")
	}
	return Fail(TopicUDP, allow, "No rendezvous answers: either UDP is blocked, or every rendezvous is down.")
}

func (n Network) nat() Finding {
	c := n.Checkup
	filtering := "only replies come in"
	if c.Open {
		filtering = "datagrams from other ports come in too"
	}
	var mapping, cost string
	switch c.NAT {
	case punch.NATUnknown:
		return n.unmeasuredNAT()
	case punch.NATNone:
		return OK(TopicNAT, "There is no NAT at %s, and %s.", c.Public, filtering)
	case punch.NATStable:
		return OK(TopicNAT, "The NAT at %s keeps one port for all destinations, and %s.", c.Public, filtering)
	case punch.NATSequential:
		mapping, cost = "counts off a new port", "Peers whose NAT picks random ports are relayed."
	case punch.NATRandom:
		mapping, cost = "picks a random port", "Peers whose NAT also changes ports are relayed."
	}
	text := fmt.Sprintf("The NAT at %s %s for each destination, and %s.", c.Public, mapping, filtering)
	if n.Mapping.Outside.Addr() == c.Public {
		return OK(TopicNAT, "%s The port mapping gets round that.", text)
	}
	if n.NoSpray {
		cost = "With --no-spray, most peers behind a NAT are relayed."
	}
	return Warn(TopicNAT, "For direct paths, "+n.forward()+".", "%s %s", text, cost)
}

func (n Network) unmeasuredNAT() Finding {
	if errors.Is(n.Mapping.Err, portmap.ErrNotNeeded) {
		return OK(TopicNAT, "There is no NAT.")
	}
	const text = "NAT and MTU were not measured: that takes a rendezvous on the internet that answers by UDP over IPv4."
	if n.Mapping.Outside.IsValid() {
		return OK(TopicNAT, text)
	}
	return Warn(TopicNAT, "If peers on other networks cannot reach this machine, "+n.forward()+".", text)
}

func (n Network) mapping() Finding {
	const topic = TopicPortMapping
	m, public := n.Mapping, n.Checkup.Public
	const outerNAT = "If peers are relayed, put the outer router in bridge mode, or ask the provider for a public address."
	switch {
	case n.NoPortMap:
		return OK(topic, "Turned off by --no-portmap.")
	case m.Outside.IsValid() && public.IsValid() && public != m.Outside.Addr():
		return Warn(topic, outerNAT, "The router forwards %s by %s, but the internet sees this machine at %s.", m.Outside, m.Protocol, public)
	case m.Outside.IsValid():
		return OK(topic, "The router forwards %s to this machine, by %s.", m.Outside, m.Protocol)
	case m.Err == nil:
		return Warn(topic, "Run `tunneld doctor` again in a moment.", "The router is still being asked.")
	case errors.Is(m.Err, portmap.ErrNotNeeded), errors.Is(m.Err, portmap.ErrNoGateway):
		return OK(topic, "Not tried: %s.", m.Err)
	case errors.As(m.Err, new(portmap.PrivateError)):
		return Warn(topic, outerNAT, "%s works but is not used: %s, so another NAT lies beyond it.", m.Protocol, m.Err)
	}
	text := fmt.Sprintf("The router at %s answers none of PCP, NAT-PMP and UPnP.", m.Gateway)
	if m.Protocol != "" {
		text = fmt.Sprintf("%s failed at %s: %s.", m.Protocol, m.Gateway, m.Err)
	}
	if n.Checkup.NAT == punch.NATStable {
		return OK(topic, "%s This kind of NAT seldom needs a mapping.", text)
	}
	return Warn(topic, "Allow one of PCP, NAT-PMP and UPnP in the router's settings, or "+n.forward()+".", "%s", text)
}

func (n Network) mtu() Finding {
	if n.Checkup.MTU >= ethernetMTU {
		return OK(TopicMTU, "Packets of %d bytes reach the rendezvous.", n.Checkup.MTU)
	}
	return Warn(TopicMTU, "Nothing is lost. For more speed, look for a tunnel or a small MTU on the way.",
		"The largest packet to reach the rendezvous had %d bytes. Larger ones are split.", n.Checkup.MTU)
}

func (s Server) finding() Finding {
	if s.Home {
		s.Address += " (a home of this machine)"
	}
	if errors.Is(s.Err, punch.ErrNotBound) {
		return Fail(TopicServer, "If it was rebuilt, run `sudo tunneld servers add LOCATOR` with its new locator, on the host first.",
			"%s is not connected: %s.", s.Address, s.Err)
	}
	if refusal, ok := errors.AsType[rendezvous.Refusal](s.Err); ok {
		cause, fix, found := strings.Cut(refusal.Error(), "; ")
		if !found {
			fix = "upgrade tunneld"
		}
		return Fail(TopicServer, strings.ToUpper(fix[:1])+fix[1:]+".", "%s answers, but refuses: %s.", s.Address, cause)
	}
	if s.Err != nil {
		return Fail(TopicServer, "Check that it is running, and that its port is open.", "%s is not connected: %s.", s.Address, s.Err)
	}
	if s.Embedded {
		return OK(TopicServer, "The rendezvous runs inside this daemon.")
	}
	transport := "UDP"
	if s.TCP {
		transport = "TCP"
	}
	text := fmt.Sprintf("%s answers in %.1f ms, by %s.", s.Address, s.RTT.Seconds()*1000, transport)
	if s.RTT > slowServer {
		return Warn(TopicServer, "Direct paths do not suffer. For quicker relaying, use a nearer rendezvous.", "%s", text)
	}
	return OK(TopicServer, "%s", text)
}
