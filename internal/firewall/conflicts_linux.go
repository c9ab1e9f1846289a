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

// Conflicts finds the chains that deny forwarding by default, in tables that
// make no exception for iface. A packet must pass every table, so nothing in
// ours can overrule them. Rules of iptables-legacy are not seen.
func Conflicts(iface string) (conflicts []Conflict, err error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, err
	}
	defer conn.CloseLasting()
	chains, err := conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	for _, c := range chains {
		if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward || familyNames[c.Table.Family] == "" ||
			strings.HasPrefix(c.Table.Name, tablePrefix) || !deniesByDefault(conn, c) {
			continue
		}
		siblings := slices.DeleteFunc(slices.Clone(chains), func(s *nftables.Chain) bool {
			return s.Table.Name != c.Table.Name || s.Table.Family != c.Table.Family
		})
		if !slices.ContainsFunc(siblings, func(s *nftables.Chain) bool { return excepts(conn, s, iface) }) {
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

// excepts reports whether c has a rule that treats packets from iface apart.
// Chains that plainly serve another hook do not count.
func excepts(conn *nftables.Conn, c *nftables.Chain, iface string) bool {
	if c.Hooknum != nil && *c.Hooknum != *nftables.ChainHookForward || strings.Contains(strings.ToLower(c.Name), "input") {
		return false
	}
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
	family := familyNames[c.Table.Family]
	iptables := func(chain string) string {
		return fmt.Sprintf("sudo %[1]stables -I %[2]s -i %[3]s -j ACCEPT && "+
			"sudo %[1]stables -I %[2]s -o %[3]s -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", family, chain, iface)
	}
	conflict := Conflict{IPv4: family != "ip6", IPv6: family != "ip"}
	owner := "The firewall"
	switch {
	case c.Table.Name == "firewalld":
		owner, conflict.Fix = "firewalld", "sudo firewall-cmd --permanent --zone=trusted --add-interface="+iface+" && sudo firewall-cmd --reload"
	case has("ufw-user-forward") || has("ufw6-user-forward"):
		owner, conflict.Fix = "ufw", "sudo ufw route allow in on "+iface
	case has("DOCKER-USER") && family != "inet":
		owner, conflict.Fix = "Docker", iptables("DOCKER-USER")
	case c.Table.Name == "filter" && c.Name == "FORWARD" && family != "inet":
		conflict.Fix = iptables(c.Name)
	default:
		where := strings.ReplaceAll(family+" "+c.Table.Name+" "+c.Name, "'", `'\''`)
		conflict.Fix = fmt.Sprintf(`sudo nft 'insert rule %[1]s iifname "%[2]s" accept; `+
			`insert rule %[1]s oifname "%[2]s" ct state established,related accept'`, where, iface)
	}
	conflict.Cause = fmt.Sprintf("%s drops what this machine forwards (chain %s of table %s %s)", owner, c.Name, family, c.Table.Name)
	return conflict
}
