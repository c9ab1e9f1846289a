package policy

import (
	"maps"
	"slices"
	"strings"
)

// Limits of a policy. Lists do not nest, and neither do groups.
const (
	MaxSize  = 4 << 20 // bytes of UTF-8
	maxRules = 20_000
	maxTests = 20_000
)

// A Policy is a parsed file, which knows nothing of the session's members. It
// never changes. The zero Policy allows nothing.
type Policy struct {
	rules    []rule
	tests    []test
	groups   map[selector][]selector // the groups that list a name or a tag
	from, to index
	lengths  []int            // of the networks in to
	mentions map[selector]int // the first line of each
	defined  map[string]int   // the line of each group
}

type rule struct {
	line  int
	ports []portRange
}

type test struct {
	line     int
	from, to selector
	service  Service
	allow    bool
}

// Size returns the number of rules and of tests.
func (p *Policy) Size() (rules, tests int) { return len(p.rules), len(p.tests) }

// Names returns the members' names that the policy mentions, and the line
// where each first stands.
func (p *Policy) Names() map[string]int { return p.mentioned(selectName) }

func (p *Policy) mentioned(kind selectorKind) map[string]int {
	lines := map[string]int{}
	for s, line := range p.mentions {
		if s.kind == kind {
			lines[s.name] = line
		}
	}
	return lines
}

// Parse reads the text of a policy. If there are problems, the Policy is what
// could be read: good for finding more of them, and not for enforcing.
func Parse(source string) (*Policy, Problems) {
	p := parser{
		Policy: &Policy{groups: map[selector][]selector{}, from: index{}, to: index{}, mentions: map[selector]int{}, defined: map[string]int{}},
	}
	if len(source) > MaxSize {
		return p.Policy, Problems{{Message: errTooLarge.Error()}}
	}
	var s scanner
	whole := s.scan(source)
	if p.problems = s.problems; whole {
		p.parse(s.sections)
	}
	return p.Policy, p.problems.sorted()
}

type parser struct {
	*Policy
	problems Problems
}

func (p *parser) parse(sections []section) {
	for _, s := range sections {
		switch name := s.name.text; {
		case p.problems.full():
			return
		case name == "allow" && len(p.rules) == maxRules:
			p.problems.add(s.name.line, "a policy can have %d rules at most; merge some with groups and tags", maxRules)
			return
		case name == "test" && len(p.tests) == maxTests:
			p.problems.add(s.name.line, "a policy can have %d tests at most", maxTests)
			return
		case name == "allow":
			p.rule(s)
		case name == "test":
			p.test(s)
		case name == "groups":
			for _, f := range s.fields {
				p.group(f)
			}
		case name == "deny":
			p.problems.add(s.name.line, `there are no [[deny]] rules: all that no [[allow]] covers is denied, and a [[test]] with expect = "deny" keeps it so`)
		default:
			p.problems.add(s.name.line, "unknown section %.40q%s", name, suggestOf(name, "groups", "allow", "test"))
		}
	}
	for name, line := range byLine(p.mentioned(selectGroup)) {
		if p.defined[name] == 0 && !p.problems.full() {
			p.problems.add(line, "[groups] has no group %q%s", name, suggest(name, maps.Keys(p.defined)))
		}
	}
}

// fields returns a section's values by key. It needs each of keys, and no other.
func (p *parser) fields(s section, keys ...string) map[string][]word {
	values, misspelt := map[string][]word{}, false
	for _, f := range s.fields {
		switch _, repeated := values[f.key.text]; {
		case !slices.Contains(keys, f.key.text):
			misspelt = true
			p.problems.add(f.key.line, "unknown key %.40q in [[%s]], which takes %s%s", f.key.text, s.name.text, strings.Join(keys, ", "), suggestOf(f.key.text, keys...))
			continue
		case repeated:
			p.problems.add(f.key.line, "%q is given twice; is a line [[%s]] missing above it?", f.key.text, s.name.text)
		case len(f.values) == 0:
			p.problems.add(f.key.line, "%q lists nothing; fill it in, or remove this [[%s]]", f.key.text, s.name.text)
		}
		values[f.key.text] = f.values
	}
	for _, key := range keys {
		if _, ok := values[key]; !ok && !misspelt {
			p.problems.add(s.name.line, "this [[%s]] lacks %q", s.name.text, key)
		}
	}
	return values
}

// selectors reads words that must be of the given kinds, which wanted describes.
func (p *parser) selectors(words []word, wanted string, kinds ...selectorKind) (list []selector) {
	for _, w := range words {
		switch s, err := parseSelector(w.text); {
		case err != nil:
			p.problems.add(w.line, "%s", err)
		case len(kinds) > 0 && !slices.Contains(kinds, s.kind):
			p.problems.add(w.line, "%.80q cannot stand here; use %s", w.text, wanted)
		default:
			if p.mentions[s] == 0 {
				p.mentions[s] = w.line
			}
			list = append(list, s)
		}
	}
	return list
}

func (p *parser) group(f field) {
	name := strings.TrimPrefix(f.key.text, "group:")
	if err := checkLabel(name); err != nil {
		p.problems.add(f.key.line, "%s", err)
	}
	if line := p.defined[name]; line != 0 {
		p.problems.add(f.key.line, "the group %.80q is already defined on line %d", name, line)
	}
	p.defined[name] = f.key.line
	for _, s := range p.selectors(f.values, "names and tags, because groups do not nest", selectName, selectTag) {
		p.groups[s] = append(p.groups[s], selector{kind: selectGroup, name: name})
	}
}

func (p *parser) rule(s section) {
	values, number := p.fields(s, "from", "to", "ports"), len(p.rules)
	for _, from := range p.selectors(values["from"], `a name, group:G, tag:T or "*"`, selectName, selectGroup, selectTag, selectAll) {
		p.from.add(from, number)
	}
	for _, to := range p.selectors(values["to"], "") {
		p.to.add(to, number)
		if to.kind == selectNetwork && !slices.Contains(p.lengths, to.network.Bits()) {
			p.lengths = append(p.lengths, to.network.Bits())
		}
	}
	r := rule{line: s.name.line}
	for _, w := range values["ports"] {
		ports, err := parsePorts(w.text)
		if err != nil {
			p.problems.add(w.line, "%s", err)
		}
		r.ports = append(r.ports, ports)
	}
	p.rules = append(p.rules, r)
}

func (p *parser) test(s section) {
	known := len(p.problems)
	values := p.fields(s, "from", "to", "port", "expect")
	for _, f := range s.fields {
		if len(f.values) > 1 {
			p.problems.add(f.key.line, "%.40q takes one value; write a [[test]] for each", f.key.text)
		}
	}
	from := p.selectors(values["from"], "one member's name", selectName)
	to := p.selectors(values["to"], `one member's name, an address or "internet"`, selectName, selectNetwork, selectInternet)
	t := test{line: s.name.line}
	for _, w := range values["port"] {
		var err error
		if t.service, err = ParseService(w.text); err != nil {
			p.problems.add(w.line, "%s", err)
		}
	}
	for _, w := range values["expect"] {
		expect := fold(w.text)
		if t.allow = expect == "allow"; !t.allow && expect != "deny" {
			p.problems.add(w.line, "a test cannot expect %.40q%s", w.text, suggestOf(expect, "allow", "deny"))
		}
	}
	if len(p.problems) == known && !p.problems.full() {
		t.from, t.to = from[0], to[0]
		p.tests = append(p.tests, t)
	}
}
