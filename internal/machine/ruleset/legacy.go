package ruleset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Legacy reads the filter tables of iptables-legacy. It runs nothing for a table
// that is not in use, since to list one is to create it.
func Legacy(ctx context.Context) (tables []*Table, err error) {
	for _, family := range []Family{IPv4, IPv6} {
		names, _ := os.ReadFile("/proc/net/" + string(family) + "_tables_names") // absent without the module
		if !slices.Contains(strings.Fields(string(names)), "filter") {
			continue
		}
		program := string(family) + "tables-legacy-save"
		saved, failed := exec.CommandContext(ctx, program, "-t", "filter").Output()
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("run %s: %w", program, failed))
			continue
		}
		tables = append(tables, parseSaved(family, string(saved)))
	}
	return tables, err
}

// word is one argument in the output of iptables-save.
var word = regexp.MustCompile(`"(?:\\.|[^"\\])*"|\S+`)

func parseSaved(family Family, saved string) *Table {
	t := &Table{Family: family, Name: "filter", Legacy: true}
	rules := make(map[string][]rule)
	hooks := map[string]Hook{"INPUT": Input, "FORWARD": Forward, "OUTPUT": OtherHook}
	for line := range strings.Lines(saved) {
		words := word.FindAllString(line, -1)
		if len(words) < 2 {
			continue
		}
		if name, declared := strings.CutPrefix(words[0], ":"); declared {
			t.Chains = append(t.Chains, &Chain{name, hooks[name], words[1] == "DROP", func() []rule { return rules[name] }})
		} else if words[0] == "-A" {
			rules[words[1]] = append(rules[words[1]], parseRule(words[2:]))
		}
	}
	return t
}

func parseRule(words []string) (r rule) {
	for i, option := range words {
		if !strings.HasPrefix(option, "-") {
			continue
		}
		negated, value := i > 0 && words[i-1] == "!", ""
		if i+1 < len(words) {
			value = words[i+1]
		}
		switch option {
		case "-j", "-g": // what follows is the target's own
			r.action, r.target = cmp.Or(targets[value], jump), value
			if option == "-g" {
				r.action = goTo
			}
			return r
		case "-m", "--comment":
		case "-i":
			r.requireInterface(interfacePattern(value), negated)
		case "-o":
			r.require(leavesBy(interfacePattern(value)).negatedIf(negated))
		default:
			r.require(parseCondition(option, value).negatedIf(negated))
		}
	}
	return r
}

func interfacePattern(value string) string {
	if start, wildcard := strings.CutSuffix(value, "+"); wildcard {
		return start
	}
	return value + "\x00"
}

// targets are those of iptables that decide a packet's outcome. A queue's reader may accept it.
var targets = map[string]action{"ACCEPT": accept, "NFQUEUE": accept, "DROP": drop, "REJECT": drop, "RETURN": leave}

func parseCondition(option, value string) condition {
	switch option {
	case "-s":
		return always(no)
	case "-p":
		number := map[string]uint8{"tcp": syscall.IPPROTO_TCP, "udp": syscall.IPPROTO_UDP}[value]
		return func(p Packet) match { return matchIf(p.Protocol == number) }
	case "--ctstate", "--state":
		return always(matchIf(slices.Contains(strings.Split(value, ","), "NEW")))
	case "--sport", "--sports":
		in := parseCondition("--dport", value)
		return func(Packet) match { return in(Packet{Port: sourcePort}) }
	case "--dport", "--dports":
		var spans []condition
		for span := range strings.SplitSeq(value, ",") {
			first, last, _ := strings.Cut(span, ":")
			low, badLow := strconv.ParseUint(first, 10, 16)
			high, badHigh := strconv.ParseUint(cmp.Or(last, first), 10, 16)
			if badLow != nil || badHigh != nil {
				return always(maybe)
			}
			spans = append(spans, portIn(uint16(low), uint16(high)))
		}
		return anyOf(spans)
	}
	return always(maybe)
}
