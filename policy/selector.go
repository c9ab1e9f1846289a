package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxLabel = 63
	maxText  = 1024 // bytes of a user, or of a provider's group
)

type selectorKind uint8

const (
	selectAll selectorKind = iota // every member
	selectName
	selectGroup
	selectTag
	selectNetwork
	selectInternet
	selectUser
	selectSSO // a group at the provider
)

// ownMachines stands in to for the machines of the sender's user, unless it is bound to a member.
var ownMachines = selector{kind: selectName, name: "self"}

// A selector is an item of a rule's from or to, or of a group.
type selector struct {
	kind    selectorKind
	name    string
	network netip.Prefix
}

func parseSelector(text string) (selector, error) {
	word := fold(text)
	switch word {
	case "*":
		return selector{kind: selectAll}, nil
	case "internet":
		return selector{kind: selectInternet}, nil
	}
	switch prefix, rest, ok := strings.Cut(text, ":"); {
	case ok && fold(prefix) == "user":
		return parseUser(fold(rest))
	case ok && fold(prefix) == "sso":
		return parseSSO(foldASCII(strings.TrimSpace(rest)))
	case !ok && strings.Contains(word, "@"):
		return selector{}, fmt.Errorf("%.80q is not a name; did you mean %.80q?", text, "user:"+word)
	}
	if addr, err := netip.ParseAddr(word); err == nil {
		return selector{kind: selectNetwork, network: netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())}, nil
	}
	if strings.Contains(word, "/") {
		return parseNetwork(word)
	}
	s := selector{kind: selectName, name: word}
	if prefix, name, ok := strings.Cut(word, ":"); ok {
		switch s.name = strings.TrimSpace(name); strings.TrimSpace(prefix) {
		case "group":
			s.kind = selectGroup
		case "tag":
			s.kind = selectTag
		default:
			return s, fmt.Errorf("%.80q is no name, group, tag, user or network%s", text, suggestOf(word, "group:"+s.name, "tag:"+s.name, "user:"+s.name, "sso:"+s.name))
		}
	}
	return s, checkLabel(s.name)
}

func parseUser(address string) (selector, error) {
	if address == "" || len(address) > maxText || strings.ContainsAny(address, " *,") || strings.ContainsFunc(address, unprintable) {
		return selector{}, fmt.Errorf(`%.80q is not one address; write each user whole, as in "user:ada@example.com"`, address)
	}
	return selector{kind: selectUser, name: address}, nil
}

func parseSSO(group string) (selector, error) {
	if group == "" || len(group) > maxText || strings.ContainsFunc(group, unprintable) {
		return selector{}, fmt.Errorf(`%.80q is not a group; write it as the provider does, as in "sso:engineering"`, group)
	}
	return selector{kind: selectSSO, name: group}, nil
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

// foldASCII leaves other letters alone, so that no group can pass for another by its lower case.
func foldASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, text)
}

var prefixes = map[selectorKind]string{selectAll: "*", selectInternet: "internet", selectGroup: "group:", selectTag: "tag:", selectUser: "user:", selectSSO: "sso:"}

func (s selector) String() string {
	if s.kind == selectNetwork {
		return s.network.String()
	}
	return prefixes[s.kind] + s.name
}

func parseNetwork(word string) (selector, error) {
	network, err := netip.ParsePrefix(word)
	switch {
	case err != nil || network.Addr().Is4In6():
		return selector{}, fmt.Errorf(`%.80q is not a network such as "10.20.0.0/24"`, word)
	case network != network.Masked():
		return selector{}, fmt.Errorf("%q is not the start of a network; did you mean %q, or %q alone?", word, network.Masked(), network.Addr())
	}
	return selector{kind: selectNetwork, network: network}, nil
}

func checkLabel(name string) error {
	odd := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' }
	switch i := strings.IndexFunc(name, odd); {
	case name == "":
		return errors.New("a name is empty; fill it in, or remove it")
	case i >= 0:
		r, _ := utf8.DecodeRuneInString(name[i:])
		return fmt.Errorf("%.80q is not a name, as it has %#U: use ASCII letters, digits and hyphens, and give each name its own quotes", name, r)
	case len(name) > maxLabel:
		return fmt.Errorf("%.80q is not a name: it has more than %d characters", name, maxLabel)
	}
	return nil
}
