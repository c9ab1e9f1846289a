package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/internal/base/spelling"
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
	groups   map[selector][]selector // the groups that list each selector
	from, to index
	networks []netip.Prefix   // in to
	sources  []netip.Prefix   // in from
	lengths  []int            // of both
	mentions map[selector]int // the first line of each
	defined  map[string]int   // the line of each group
	ends     []time.Time      // each until, in order
	isolates bool

	approvals map[string]Approval  // by tag
	approved  map[netip.Prefix]int // the first line of each network in them

	// novel is the first thing that the first release cannot read. selfAsName is the first
	// line on which "self" stands outside a to.
	novel      Problem
	selfAsName int
}

type rule struct {
	line      int
	from, to  []selector
	ports     []portRange
	until     time.Time // zero for never
	dateAlone bool      // until was given with no time
}

func (r *rule) allows(s Service) bool {
	return slices.ContainsFunc(r.ports, func(ports portRange) bool { return ports.contains(s) })
}

type test struct {
	line     int
	from, to selector
	service  Service
	allow    bool
	always   bool
}

// Size returns the number of rules and of tests.
func (p *Policy) Size() (rules, tests int) { return len(p.rules), len(p.tests) }

// Isolates reports whether members with no rule between them are to have no path to each other.
func (p *Policy) Isolates() bool { return p.isolates }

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
	p.approvals, p.approved = map[string]Approval{}, map[netip.Prefix]int{}
	if len(source) > MaxSize {
		return p.Policy, Problems{{Message: errTooLarge.Error()}}
	}
	var s scanner
	whole := s.scan(source)
	if p.problems = s.problems; whole {
		p.parse(s.sections)
		slices.SortFunc(p.ends, time.Time.Compare)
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
		case name == "approve":
			p.approve(s)
		case name == "groups":
			for _, f := range s.fields {
				p.group(f)
			}
		case name == "options":
			p.options(s)
		case name == "deny":
			p.problems.add(s.name.line, `there are no [[deny]] rules: all that no [[allow]] covers is denied, and a [[test]] with expect = "deny" keeps it so`)
		default:
			p.problems.add(s.name.line, "unknown section %.40q%s", name, suggestOf(name, "options", "groups", "allow", "approve", "test"))
		}
	}
	for name, line := range byLine(p.mentioned(selectGroup)) {
		if p.defined[name] == 0 && !p.problems.full() {
			p.problems.add(line, "[groups] has no group %q%s", name, spelling.Suggest(name, maps.Keys(p.defined)))
		}
	}
}

// fields returns a section's values by key. It needs each of needed, and takes no other but optional, if that is not "".
func (p *parser) fields(s section, optional string, needed ...string) map[string][]word {
	keys := needed
	if optional != "" {
		keys = append(slices.Clip(needed), optional)
	}
	values, misspelt := map[string][]word{}, false
	for _, f := range s.fields {
		switch _, repeated := values[f.key.text]; {
		case !slices.Contains(keys, f.key.text):
			misspelt = true
			p.problems.add(f.key.line, "unknown key %.40q in %s, which takes %s%s", f.key.text, s.heading(), strings.Join(keys, ", "), suggestOf(f.key.text, keys...))
			continue
		case repeated:
			p.problems.add(f.key.line, "%q is given twice; is a line %s missing above it?", f.key.text, s.heading())
		case len(f.values) == 0:
			p.problems.add(f.key.line, "%q lists nothing; fill it in, or remove this %s", f.key.text, s.heading())
		}
		if f.key.text == optional {
			p.noteNovel(f.key.line, optional)
		}
		values[f.key.text] = f.values
	}
	for _, key := range needed {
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
			if s.kind == selectUser || s.kind == selectSSO {
				p.noteNovel(w.line, s.String())
			}
			list = append(list, s)
		}
	}
	return list
}

// members is selectors, for a place where members can stand, and only some kinds besides.
func (p *parser) members(words []word, wanted string, also ...selectorKind) []selector {
	for _, w := range words {
		if p.selfAsName == 0 && fold(w.text) == ownMachines.name {
			p.selfAsName = w.line
		}
	}
	return p.selectors(words, wanted, append(also, selectName, selectTag, selectUser, selectSSO)...)
}

func (p *parser) noteNovel(line int, what string) {
	if p.novel.Line == 0 {
		p.novel = Problem{line, what}
	}
}

func (p *parser) options(s section) {
	p.noteNovel(s.name.line, s.heading())
	p.isolates = p.flag(p.fields(s, "isolate")["isolate"]) || p.isolates
}

// flag reads a key that is false unless it is given.
func (p *parser) flag(words []word) bool {
	if len(words) == 0 {
		return false
	}
	value := fold(words[0].text)
	if len(words) > 1 || value != "true" && value != "false" {
		p.problems.add(words[0].line, "this takes one value, true or false")
	}
	return value == "true"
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
	for _, s := range p.members(f.values, "names, tag:T, user:U and sso:G, because groups do not nest") {
		p.groups[s] = append(p.groups[s], selector{kind: selectGroup, name: name})
	}
}

// senders reads the from of a rule or a test.
func (p *parser) senders(words []word) []selector {
	list := p.members(words, `a name, group:G, tag:T, user:U, sso:G, a network or "*"`, selectGroup, selectAll, selectNetwork)
	if slices.ContainsFunc(list, outside) {
		p.noteNovel(words[0].line, `a network in "from"`)
	}
	return list
}

// enter puts a selector of a rule in ix, and a network that is new there in networks.
func (p *parser) enter(ix index, networks *[]netip.Prefix, s selector, rule int) {
	if s.kind == selectNetwork && ix[s] == nil {
		*networks = append(*networks, s.network)
		if !slices.Contains(p.lengths, s.network.Bits()) {
			p.lengths = append(p.lengths, s.network.Bits())
		}
	}
	ix.add(s, rule)
}

func (p *parser) rule(s section) {
	values, number := p.fields(s, "until", "from", "to", "ports"), len(p.rules)
	r := rule{line: s.name.line, from: p.senders(values["from"]), to: p.selectors(values["to"], "")}
	for _, from := range r.from {
		p.enter(p.from, &p.sources, from, number)
	}
	for _, to := range r.to {
		p.enter(p.to, &p.networks, to, number)
	}
	for i, w := range values["until"] {
		var err error
		if r.until, r.dateAlone, err = parseUntil(w.text); err != nil {
			p.problems.add(w.line, "%s", err)
		} else if i > 0 {
			p.problems.add(w.line, `"until" takes one value`)
		}
		p.ends = append(p.ends, r.until)
	}
	for _, w := range values["ports"] {
		ports, err := parsePorts(w.text)
		if err != nil {
			p.problems.add(w.line, "%s", err)
		}
		if r.ports = append(r.ports, ports); ports.protocol == protoConsole {
			p.noteNovel(w.line, "console")
		}
	}
	p.rules = append(p.rules, r)
}

func (p *parser) test(s section) {
	known := len(p.problems)
	values := p.fields(s, "always", "from", "to", "port", "expect")
	for _, f := range s.fields {
		if len(f.values) > 1 {
			p.problems.add(f.key.line, "%.40q takes one value; write a [[test]] for each", f.key.text)
		}
	}
	from := p.senders(values["from"])
	to := p.selectors(values["to"], "")
	t := test{line: s.name.line, always: p.flag(values["always"])}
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
	if slices.ContainsFunc(from, outside) && slices.Contains(to, ownMachines) {
		p.problems.add(s.name.line, `a network has no user, so a test of it cannot lead to "self"`)
	}
	if len(p.problems) == known && !p.problems.full() {
		t.from, t.to = from[0], to[0]
		p.tests = append(p.tests, t)
		for _, end := range []selector{t.from, t.to} {
			if !slices.Contains([]selectorKind{selectName, selectNetwork, selectInternet}, end.kind) {
				p.noteNovel(t.line, "a test of "+end.String())
			}
		}
	}
}
