package provider

import (
	"fmt"
	"slices"
	"strings"
)

// A pattern has one of its fields set.
type pattern struct{ address, domain, group string }

func parsePattern(text string) (p pattern, ok bool) {
	for _, prefix := range []string{"sso:", "group:"} {
		if group, ok := strings.CutPrefix(text, prefix); ok {
			return pattern{group: group}, printable(group, maxGroup)
		}
	}
	text = lower(text)
	name, domain, hasAt := strings.Cut(text, "@")
	switch {
	case !hasAt: // a bare word is more likely a group that lacks its prefix
		return pattern{domain: text}, isDomain(text) && strings.Contains(text, ".")
	case name == "" || name == "*":
		return pattern{domain: domain}, isDomain(domain)
	}
	return pattern{address: text}, isAddress(text)
}

// CheckPattern reports whether Allowed understands text.
func CheckPattern(text string) error {
	if _, ok := parsePattern(text); !ok {
		return fmt.Errorf("%.200q names nobody: give an address (ann@example.com), a domain (*@example.com) or a group (sso:staff)", text)
	}
	return nil
}

// Allowed reports whether any of patterns names id. A domain does not cover
// those under it, and only in a group does case matter.
func Allowed(patterns []string, id Identity) bool {
	_, domain, _ := strings.Cut(id.Email, "@")
	return slices.ContainsFunc(patterns, func(text string) bool {
		p, ok := parsePattern(text)
		switch {
		case !ok:
			return false
		case p.group != "":
			return slices.Contains(id.Groups, p.group)
		case p.domain != "":
			return p.domain == domain
		}
		return p.address == id.Email
	})
}
