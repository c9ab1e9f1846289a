package roster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	wildcard = "*."

	// Lengths in characters. A record and the session's domain together make a name that DNS can carry.
	maxName   = 253
	maxDomain = 100
	maxRecord = maxName - maxDomain - 1
)

// A Target is what a record leads to, or a forward's server. One of its first four fields is set.
type Target struct {
	Addr    netip.Addr
	Name    string // a member's or a record's, without the domain
	Tag     string
	Outside string // a name in another domain
	Port    uint16 // a server's, unless it is the usual one
}

// String returns the stored form, in which only a name in another domain ends in a dot.
func (t Target) String() string {
	host := t.Name
	switch {
	case t.Addr.IsValid():
		host = t.Addr.String()
	case t.Tag != "":
		host = "tag:" + t.Tag
	case t.Outside != "":
		host = t.Outside + "."
	}
	if t.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
}

// Spell returns the stored form of each target.
func Spell(targets []Target) (texts []string) {
	for _, t := range targets {
		texts = append(texts, t.String())
	}
	return texts
}

func parseTarget(text string) (t Target, err error) {
	if tag, ok := strings.CutPrefix(text, "tag:"); ok {
		return Target{Tag: tag}, checkLabel(tag)
	}
	if host, port, err := net.SplitHostPort(text); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return t, fmt.Errorf("%.80q is no address or name, with or without a port from 1 to 65535", text)
		}
		text, t.Port = host, uint16(number)
	}
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		t.Addr = addr.Unmap()
		return t, nil
	}
	name, outside := strings.CutSuffix(text, ".")
	if outside {
		t.Outside = name
	} else {
		t.Name = name
	}
	return t, CheckDomain(name)
}

// FoldDomain gives a domain name the form in which it is stored.
func FoldDomain(name string) string { return strings.TrimSuffix(fold(name), ".") }

// InDomain reports whether a name is a domain or lies under it. Both are folded.
func InDomain(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }

// CheckDomain says why a folded text is no domain name, if it is not.
func CheckDomain(name string) error {
	labels := strings.Split(name, ".")
	switch {
	case len(name) > maxName || slices.ContainsFunc(labels, func(label string) bool { return checkLabel(label) != nil }):
		return fmt.Errorf("%.80q will not do as a name: use letters, digits and inner hyphens, up to %d between dots and %d in all", name, maxLabel, maxName)
	case !slices.ContainsFunc(labels, func(label string) bool { return !IsNumber(label) }):
		return fmt.Errorf("programs would take %.80q for an address; check it, or use a name with a letter", name)
	}
	return nil
}

func checkRecordName(name string) error {
	switch {
	case name == "":
		return errors.New("the domain itself can have no record; name one under it, such as www")
	case name == "*":
		return errors.New("* would answer for every name that members mistype or mean for their own LAN; use a narrower one, such as *.apps")
	case len(name) > maxRecord:
		return fmt.Errorf("a record's name can have %d characters at most, without the domain; choose a shorter one", maxRecord)
	case isKeyword(name):
		return checkName(name)
	}
	return CheckDomain(strings.TrimPrefix(name, wildcard))
}

// A Meaning is all that a name under the session's domain stands for.
type Meaning struct {
	Members []Member
	Tags    []string
	Addrs   []netip.Addr
	Outside string // set only if the rest are empty
}

// IsZero reports whether the name leads nowhere.
func (m Meaning) IsZero() bool {
	return len(m.Members)+len(m.Tags)+len(m.Addrs) == 0 && m.Outside == ""
}

// Addresses returns those of the members and the plain ones, each once.
func (m Meaning) Addresses() (addrs []netip.Addr) {
	var all []netip.Addr
	for _, member := range m.Members {
		all = append(all, member.IPv4, member.IPv6)
	}
	seen := map[netip.Addr]bool{{}: true}
	for _, addr := range append(all, m.Addrs...) {
		if !seen[addr] {
			seen[addr], addrs = true, append(addrs, addr)
		}
	}
	return addrs
}

// Meaning follows a relative name through any aliases. A name that only has records
// below it exists too.
func (r *Roster) Meaning(name string) (meaning Meaning, exists bool) {
	r.walk([]Target{{Name: name}}, map[string]bool{}, &meaning)
	if len(meaning.Members)+len(meaning.Tags)+len(meaning.Addrs) > 0 {
		meaning.Outside = ""
	}
	return meaning, !meaning.IsZero() || r.zone.hasRecord(name) || r.zone.parents[name]
}

// walk visits each member and record once, so it ends even where two admins have made a loop.
func (r *Roster) walk(targets []Target, seen map[string]bool, into *Meaning) {
	for _, t := range targets {
		m, isMember := r.ByName(t.Name)
		switch record := r.zone.match(t.Name); {
		case t.Addr.IsValid():
			into.Addrs = append(into.Addrs, t.Addr)
		case t.Tag != "":
			into.Tags = append(into.Tags, t.Tag)
		case t.Outside != "":
			into.Outside = cmp.Or(into.Outside, t.Outside)
		case isMember && !seen[m.Name]:
			seen[m.Name] = true
			into.Members = append(into.Members, m)
		case record != "" && !seen[record]:
			seen[record] = true
			r.walk(r.zone.records[record], seen, into)
		}
	}
}
