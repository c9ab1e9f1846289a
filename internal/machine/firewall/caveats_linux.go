package firewall

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"

	"tunneld/internal/base/fwmark"
)

// Caveats lists what the last Set had to leave undone, and whatever takes our
// mark for its own.
func (t *Table) Caveats() []Caveat { return append(markClashes(fwmark.Current()), t.caveats...) }

// withoutProc returns what netlink can do in place of the wanted changes.
func withoutProc(dir sysctlDir, recorded sysctls, links []string, c Config, wanted []change) (changes []change, caveats []Caveat) {
	var answers, forwarding []string
	for _, w := range wanted {
		_, _, possible := asLinkOption(w.name)
		setting := "net/" + w.name + "=" + w.after
		switch {
		case possible:
			changes = append(changes, w)
		case w.name == validMarkAll:
			for _, link := range links {
				if name := "ipv4/conf/" + link + "/src_valid_mark"; dir.own(recorded, name) == w.before {
					changes = append(changes, change{name, w.before, w.after})
				}
			}
		case strings.Contains(w.name, "fwmark"):
			answers = append(answers, setting)
		case w.name != witness6:
			forwarding = append(forwarding, setting)
		}
	}
	note := func(outcome string, settings []string) {
		caveats = append(caveats, Caveat{
			"/proc/sys is read-only, so " + outcome + ".",
			"Outside the container, run: sudo sysctl -w " + strings.Join(settings, " "),
		})
	}
	if answers != nil && c.Exit {
		note("connections from beyond the LAN go unanswered while the daemon is stopped", answers)
	}
	if forwarding != nil {
		note("this machine routes no IPv6 for members", forwarding)
	}
	return changes, caveats
}

// unforwardedBridges is for a program that finds our IPv6 forwarding on, and so
// never shows that it wants it too.
func unforwardedBridges(m machine, changes []change) (caveats []Caveat) {
	if !slices.ContainsFunc(changes, func(c change) bool { return c.name == forwardAll6 }) {
		return nil
	}
	for _, b := range m.bridges {
		if b.private && hasIPv6Network(b.name) {
			caveats = append(caveats, Caveat{
				fmt.Sprintf("IPv6 forwarding is on only for members, so the containers or VMs on %s get none.", b.name),
				"To turn it on for all, run: sudo sysctl -w net.ipv6.conf.all.forwarding=1",
			})
		}
	}
	return caveats
}

func hasIPv6Network(name string) bool {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return false
	}
	addrs, _ := link.Addrs() // it has gone
	return slices.ContainsFunc(addrs, func(addr net.Addr) bool {
		network, ok := addr.(*net.IPNet)
		return ok && network.IP.To4() == nil && network.IP.IsGlobalUnicast()
	})
}

// markClashes finds other programs' tables with a rule that singles our packets
// out by their mark. Rules that cannot be read accuse nobody.
func markClashes(mark fwmark.Mark) (caveats []Caveat) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil
	}
	defer func() { _ = conn.CloseLasting() }()
	chains, _ := conn.ListChains()
	for _, c := range chains {
		if strings.HasPrefix(c.Table.Name, "tunneld") {
			continue
		}
		rules, _ := conn.GetRules(c.Table, c)
		if slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return matchesMark(r.Exprs, uint32(mark)) }) {
			return []Caveat{{
				fmt.Sprintf("Chain %q of table %q acts on the packet mark %s, which tunneld's own packets carry.", c.Name, c.Table.Name, mark),
				"If that is not meant for them, choose other bits with `sudo tunneld set --fwmark BITS`.",
			}}
		}
	}
	return nil
}

// matchesMark reports whether r has a test that tells mark from no mark.
func matchesMark(r rule, mark uint32) bool {
	loaded, mask := false, ^uint32(0)
	tells := func(value, mask uint32) bool {
		return mark&mask != 0 && (mark&mask == value || value == 0 && mask != ^uint32(0))
	}
	for _, e := range r {
		switch e := e.(type) {
		case *expr.Meta:
			loaded, mask = e.Key == expr.MetaKeyMARK && !e.SourceRegister, ^uint32(0)
		case *expr.Bitwise:
			mask = word(e.Mask)
		case *expr.Cmp:
			if loaded && tells(word(e.Data), mask) {
				return true
			}
			loaded = false
		case *expr.Match: // iptables' own: a value, then a mask
			if info, ok := e.Info.(*xt.Unknown); ok && e.Name == "mark" && len(*info) >= 8 && tells(word(*info), word((*info)[4:])) {
				return true
			}
		default:
			loaded = false
		}
	}
	return false
}
