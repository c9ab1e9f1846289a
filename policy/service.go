package policy

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// A protocol is an IP protocol's number, or one of the values above them.
type protocol uint16

const (
	protoICMP   protocol = 1 // in a Service, also ICMPv6
	protoTCP    protocol = 6
	protoUDP    protocol = 17
	protoICMPv6 protocol = 58
	protoFiles  protocol = 256
	protoAny    protocol = 257
	// protoConsole is the right to change the session, so "*" does not include it.
	protoConsole protocol = 258
)

// ConsolePort is the TCP port that a rule for "console" opens.
const ConsolePort = 6112

// A Service is what a flow or a stream asks of its destination.
type Service struct {
	protocol protocol
	port     uint16
}

// TCP is a TCP port, whether packets or a stream reach it.
func TCP(port uint16) Service { return Service{protoTCP, port} }

// UDP is the service at a UDP port.
func UDP(port uint16) Service { return Service{protoUDP, port} }

// Files is the receiving of files.
func Files() Service { return Service{protocol: protoFiles} }

// ParseService reads "tcp:22", "udp:53", "icmp", "files" or "console", in any letter case.
func ParseService(text string) (Service, error) {
	r, err := parsePorts(text)
	if err == nil && (r.protocol == protoAny || r.first != r.last) {
		err = fmt.Errorf(`%.40q is more than one port; name one, such as "tcp:22"`, text)
	}
	return Service{r.protocol, r.first}, err
}

func (s Service) String() string { return portRange{s.protocol, s.port, s.port}.String() }

// A portRange is an item of a rule's ports.
type portRange struct {
	protocol    protocol
	first, last uint16
}

func (r portRange) contains(s Service) bool {
	if r.protocol == protoConsole || s.protocol == protoConsole {
		return r.protocol == protoConsole && (s.protocol == protoConsole || s == TCP(ConsolePort))
	}
	return r.protocol == protoAny || r.protocol == s.protocol && r.first <= s.port && s.port <= r.last
}

var protocolNames = map[protocol]string{protoICMP: "icmp", protoTCP: "tcp", protoUDP: "udp", protoFiles: "files", protoAny: "*", protoConsole: "console"}

func (r portRange) String() string {
	switch name := protocolNames[r.protocol]; {
	case name == "":
		return fmt.Sprintf("ip:%d", r.protocol)
	case r.last == 0:
		return name
	case r.first == r.last:
		return fmt.Sprintf("%s:%d", name, r.first)
	default:
		return fmt.Sprintf("%s:%d-%d", name, r.first, r.last)
	}
}

func parsePorts(text string) (portRange, error) {
	name, numbers, numbered := strings.Cut(fold(text), ":")
	name, numbers = strings.TrimSpace(name), strings.TrimSpace(numbers)
	for proto, known := range protocolNames {
		switch {
		case name != known:
		case proto == protoTCP || proto == protoUDP:
			return parseNumbers(proto, numbers)
		case numbered:
			return portRange{}, fmt.Errorf("%q takes no port; did you mean %[1]q?", name)
		default:
			return portRange{protocol: proto}, nil
		}
	}
	return portRange{}, fmt.Errorf("%.40q is not a port%s", text, suggestPorts(name, numbers))
}

func suggestPorts(name, numbers string) string {
	if numbers == "" { // as in "22", "22/tcp" or "udp 53"
		numbers = strings.TrimFunc(name, func(r rune) bool { return r < '0' || r > '9' })
		name = strings.Trim(strings.Replace(name, numbers, "", 1), " /")
	}
	switch _, err := parseNumbers(protoTCP, numbers); {
	case err == nil:
		return suggestOf(cmp.Or(name, "tcp")+":"+numbers, "tcp:"+numbers, "udp:"+numbers)
	case name == "all" || name == "any":
		return suggestOf("*", "*")
	}
	return ` such as "tcp:22" or "udp:6000-6100"` + suggestOf(name, "icmp", "files", "console")
}

func parseNumbers(proto protocol, numbers string) (portRange, error) {
	if numbers == "*" {
		return portRange{proto, 1, math.MaxUint16}, nil
	}
	from, to, isRange := strings.Cut(strings.ReplaceAll(numbers, "–", "-"), "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	switch {
	case errFirst != nil || errLast != nil || first == 0 || last == 0:
		return portRange{}, fmt.Errorf(`%.40q is not a port from 1 to 65535; write "%[2]s:22", "%[2]s:6000-6100" or "%[2]s:*"`, numbers, protocolNames[proto])
	case first > last:
		return portRange{}, fmt.Errorf("the range %d-%d runs backwards; did you mean %q?", first, last, portRange{proto, uint16(last), uint16(first)})
	}
	return portRange{proto, uint16(first), uint16(last)}, nil
}
