package firewall

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyINet: "inet",
	nftables.TableFamilyIPv4: "ip",
	nftables.TableFamilyIPv6: "ip6",
}

// Conflicts finds the chains that deny input or forwarding by default, in tables that
// make no exception for iface. A packet must pass every table, so nothing in
// ours can overrule them. Rules of iptables-legacy are not seen.
func Conflicts(iface string) (conflicts []Conflict, err error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.CloseLasting() }()
	chains, err := conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	for _, c := range chains {
		if !hooked(c, nftables.ChainHookForward) && !hooked(c, nftables.ChainHookInput) || familyNames[c.Table.Family] == "" ||
			strings.HasPrefix(c.Table.Name, tablePrefix) || !deniesByDefault(conn, c) {
			continue
		}
		siblings := slices.DeleteFunc(slices.Clone(chains), func(s *nftables.Chain) bool {
			return s.Table.Name != c.Table.Name || s.Table.Family != c.Table.Family
		})
		if !slices.ContainsFunc(siblings, func(s *nftables.Chain) bool { return mayFollow(s, c) && excepts(conn, s, iface) }) {
			conflicts = append(conflicts, describe(c, siblings, iface))
		}
	}
	return conflicts, nil
}

// deniesByDefault reports whether c's policy, or its last rule, drops everything.
func deniesByDefault(conn *nftables.Conn, c *nftables.Chain) bool {
	if c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop {
		return true
	}
	rules, _ := conn.GetRules(c.Table, c) // rules that cannot be read accuse nobody
	if len(rules) == 0 {
		return false
	}
	for _, e := range rules[len(rules)-1].Exprs {
		switch e := e.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Reject:
			return true
		case *expr.Target:
			return e.Name == "REJECT"
		case *expr.Verdict:
			return e.Kind == expr.VerdictDrop
		default:
			return false
		}
	}
	return false
}

func hooked(c *nftables.Chain, hook *nftables.ChainHook) bool {
	return c.Hooknum != nil && *c.Hooknum == *hook
}

// mayFollow reports whether packets in base may come to c, going by the names
// that ufw, firewalld and Docker give their chains.
func mayFollow(c, base *nftables.Chain) bool {
	if c.Hooknum != nil {
		return c.Name == base.Name
	}
	name := strings.ToLower(c.Name)
	if hooked(base, nftables.ChainHookForward) {
		return !strings.Contains(name, "input")
	}
	return !strings.Contains(name, "forward") && !strings.Contains(name, "docker")
}

// excepts reports whether c has a rule that treats packets from iface apart.
func excepts(conn *nftables.Conn, c *nftables.Chain, iface string) bool {
	rules, _ := conn.GetRules(c.Table, c)
	return slices.ContainsFunc(rules, func(r *nftables.Rule) bool {
		for i, e := range r.Exprs[:max(len(r.Exprs)-1, 0)] {
			load, _ := e.(*expr.Meta)
			test, _ := r.Exprs[i+1].(*expr.Cmp)
			if load != nil && test != nil && load.Key == expr.MetaKeyIIFNAME && test.Op == expr.CmpOpEq &&
				bytes.HasPrefix(paddedName(iface), test.Data) { // a wildcard is a shorter name
				return true
			}
		}
		return false
	})
}

// describe words the conflict, with the fix in the terms of the tool that owns c.
func describe(c *nftables.Chain, siblings []*nftables.Chain, iface string) Conflict {
	has := func(name string) bool {
		return slices.ContainsFunc(siblings, func(s *nftables.Chain) bool { return s.Name == name })
	}
	family, forwarded := familyNames[c.Table.Family], hooked(c, nftables.ChainHookForward)
	owner, fix := "The firewall", ""
	switch {
	case c.Table.Name == "firewalld":
		owner, fix = "firewalld", "sudo firewall-cmd --permanent --zone=trusted --add-interface="+iface+" && sudo firewall-cmd --reload"
	case has("ufw-user-input") || has("ufw6-user-input"):
		owner, fix = "ufw", "sudo ufw allow in on "+iface
		if forwarded {
			fix = "sudo ufw route allow in on " + iface
		}
	case has("DOCKER-USER") && forwarded && family != "inet":
		owner, fix = "Docker", iptablesFix(family, "DOCKER-USER", iface, forwarded)
	case c.Table.Name == "filter" && (c.Name == "FORWARD" || c.Name == "INPUT") && family != "inet":
		fix = iptablesFix(family, c.Name, iface, forwarded)
	default:
		fix = nftFix(family+" "+c.Table.Name+" "+c.Name, iface, forwarded)
	}
	what := "members' connections to this machine, on ports that it has not opened"
	if forwarded {
		what = "what this machine forwards"
	}
	return Conflict{
		Cause: fmt.Sprintf("%s drops %s (chain %s of table %s %s)", owner, what, c.Name, family, c.Table.Name),
		Fix:   fix, IPv4: family != "ip6", IPv6: family != "ip", Forwarded: forwarded,
	}
}

func iptablesFix(family, chain, iface string, replies bool) string {
	insert := "sudo " + family + "tables -I " + chain
	fix := insert + " -i " + iface + " -j ACCEPT"
	if replies {
		fix += " && " + insert + " -o " + iface + " -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT"
	}
	return fix
}

func nftFix(chain, iface string, replies bool) string {
	script := fmt.Sprintf("insert rule %s iifname %q accept", chain, iface)
	if replies {
		script += fmt.Sprintf("; insert rule %s oifname %q ct state established,related accept", chain, iface)
	}
	return "sudo nft '" + strings.ReplaceAll(script, "'", `'\''`) + "'"
}
