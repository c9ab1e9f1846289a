package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"
)

const maxLabel = 63

type selectorKind uint8

const (
	selectAll selectorKind = iota // every member
	selectName
	selectGroup
	selectTag
	selectNetwork
	selectInternet
)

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
			return s, fmt.Errorf("%.80q is no name, group, tag or network%s", text, suggestOf(word, "group:"+s.name, "tag:"+s.name))
		}
	}
	return s, checkLabel(s.name)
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
