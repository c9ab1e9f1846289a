package firewall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/lans"
	"tunneld/internal/machine/ruleset"
)

// legacyTimeout bounds the programs that list iptables-legacy's rules.
const legacyTimeout = 2 * time.Second

// Conflicts finds the chains that close any of ports to the machine's uplink, and
// those that deny input or forwarding by default in tables that make no exception
// for iface. A packet must pass every table, so nothing in ours can overrule
// them. An error says which rules were not seen.
func Conflicts(iface string, ports []Port) (conflicts []Conflict, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), legacyTimeout)
	defer cancel()
	tables, err := ruleset.Legacy(ctx)
	// A kernel without nftables has no rules there to list.
	if conn, absent := nftables.New(nftables.AsLasting()); absent == nil {
		defer func() { _ = conn.CloseLasting() }()
		more, _ := ruleset.Nftables(conn)
		tables = append(more, tables...)
	}
	uplink, unknown := lans.Uplink()
	for _, t := range tables {
		for _, c := range t.Chains {
			if (c.Hook == ruleset.Input || c.Hook == ruleset.Forward) && !strings.HasPrefix(t.Name, tablePrefix) {
				conflicts = append(conflicts, foreignChain{t, c}.conflicts(iface, uplink, ports)...)
			}
		}
	}
	return withoutRepeats(conflicts), errors.Join(err, unknown)
}

// withoutRepeats joins the conflicts that one command mends, as ufw's does for both versions of IP.
func withoutRepeats(conflicts []Conflict) (kept []Conflict) {
	for _, c := range conflicts {
		if i := slices.IndexFunc(kept, func(k Conflict) bool { return k.Fix == c.Fix && k.Forwarded == c.Forwarded }); i >= 0 {
			kept[i].IPv4, kept[i].IPv6 = kept[i].IPv4 || c.IPv4, kept[i].IPv6 || c.IPv6
		} else {
			kept = append(kept, c)
		}
	}
	return kept
}

// A foreignChain is another program's, on the input or the forward hook.
type foreignChain struct {
	table *ruleset.Table
	*ruleset.Chain
}

func (c foreignChain) forwards() bool { return c.Hook == ruleset.Forward }

func (c foreignChain) conflicts(iface, uplink string, ports []Port) (found []Conflict) {
	if c.DeniesByDefault() && !slices.ContainsFunc(c.table.Chains, func(s *ruleset.Chain) bool { return c.mayLeadTo(s) && s.Excepts(iface) }) {
		what := "members' connections to this machine, on ports that it has not opened"
		if c.forwards() {
			what = "what this machine forwards"
		}
		found = append(found, c.conflict(what, c.admitInterface(iface), Port{}))
	}
	const anyService = 443
	if c.forwards() && c.table.Drops(c.Chain, ruleset.Packet{Interface: uplink, Outgoing: iface, Protocol: unix.IPPROTO_TCP, Port: anyService}) {
		conflict := c.conflict("connections that a LAN opens into the tunnel", c.admitSites(iface), Port{})
		conflict.FromSite = true
		found = append(found, conflict)
	}
	numbers := map[Protocol]uint8{UDP: unix.IPPROTO_UDP, TCP: unix.IPPROTO_TCP}
	for _, p := range ports {
		if !c.forwards() && c.table.Drops(c.Chain, ruleset.Packet{Interface: uplink, Protocol: numbers[p.Protocol], Port: p.Number}) {
			found = append(found, c.conflict("what comes to "+p.String(), c.admitPort(p), p))
		}
	}
	return found
}

// mayLeadTo goes by the names that ufw, firewalld and Docker give their chains.
func (c foreignChain) mayLeadTo(other *ruleset.Chain) bool {
	if other.Hook != ruleset.NoHook {
		return other == c.Chain
	}
	name := strings.ToLower(other.Name)
	if c.forwards() {
		return !strings.Contains(name, "input")
	}
	return !strings.Contains(name, "forward") && !strings.Contains(name, "docker")
}

func (c foreignChain) conflict(what, fix string, port Port) Conflict {
	family := c.table.Family
	where := fmt.Sprintf("table %s %s", family, c.table.Name)
	if c.table.Legacy {
		where = c.iptables()
	}
	return Conflict{
		Cause: fmt.Sprintf("%s drops %s (chain %s of %s)", c.owner(), what, c.Name, where),
		Fix:   fix, IPv4: family != ruleset.IPv6, IPv6: family != ruleset.IPv4, Forwarded: c.forwards(), Port: port,
	}
}

// A tool is what keeps a chain, by the name that starts a sentence.
type tool string

const (
	firewalld tool = "firewalld"
	ufw       tool = "ufw"
	docker    tool = "Docker"
	plain     tool = "The firewall"
)

func (c foreignChain) owner() tool {
	switch t := c.table; {
	case t.Name == "firewalld":
		return firewalld
	case t.Chain("ufw-user-input") != nil || t.Chain("ufw6-user-input") != nil:
		return ufw
	case t.Chain("DOCKER-USER") != nil && c.forwards() && t.Family != ruleset.Both:
		return docker
	}
	return plain
}

// iptables returns the program that edits c, or "" if that is nft.
func (c foreignChain) iptables() string {
	switch t := c.table; {
	case t.Legacy:
		return string(t.Family) + "tables-legacy"
	case c.owner() == docker, t.Name == "filter" && (c.Name == "FORWARD" || c.Name == "INPUT") && t.Family != ruleset.Both:
		return string(t.Family) + "tables"
	}
	return ""
}

func (c foreignChain) admitInterface(iface string) string {
	switch owner := c.owner(); {
	case owner == firewalld:
		return firewallCmd("--zone=trusted --add-interface=" + iface)
	case owner == ufw && c.forwards():
		return "sudo ufw route allow in on " + iface
	case owner == ufw:
		return "sudo ufw allow in on " + iface
	case c.iptables() != "" && c.forwards():
		return c.iptablesAccept("-i "+iface) + " && " + c.iptablesAccept("-o "+iface+" -m conntrack --ctstate ESTABLISHED,RELATED")
	case c.iptables() != "":
		return c.iptablesAccept("-i " + iface)
	case c.forwards():
		return c.nftAccept(fmt.Sprintf("iifname %q", iface), fmt.Sprintf("oifname %q ct state established,related", iface))
	}
	return c.nftAccept(fmt.Sprintf("iifname %q", iface))
}

func (c foreignChain) admitSites(iface string) string {
	switch owner := c.owner(); {
	case owner == firewalld:
		return "sudo firewall-cmd --permanent --new-policy=to-tunnel && " +
			firewallCmd("--policy=to-tunnel --add-ingress-zone=ANY --add-egress-zone=trusted --set-target=ACCEPT")
	case owner == ufw:
		return "sudo ufw route allow out on " + iface
	case c.iptables() != "":
		return c.iptablesAccept("-o " + iface)
	}
	return c.nftAccept(fmt.Sprintf("oifname %q", iface))
}

func (c foreignChain) admitPort(p Port) string {
	switch owner := c.owner(); {
	case owner == firewalld:
		return firewallCmd(fmt.Sprintf("--add-port=%d/%s", p.Number, p.Protocol))
	case owner == ufw: // in front of any rule that denies it
		return fmt.Sprintf("sudo ufw prepend allow %d/%s", p.Number, p.Protocol)
	case c.iptables() != "":
		return c.iptablesAccept(fmt.Sprintf("-p %s --dport %d", p.Protocol, p.Number))
	}
	return c.nftAccept(fmt.Sprintf("%s dport %d", p.Protocol, p.Number))
}

func firewallCmd(change string) string {
	return "sudo firewall-cmd --permanent " + change + " && sudo firewall-cmd --reload"
}

func (c foreignChain) iptablesAccept(match string) string {
	name := c.Name
	if c.owner() == docker {
		name = "DOCKER-USER"
	}
	return fmt.Sprintf("sudo %s -I %s %s -j ACCEPT", c.iptables(), name, match)
}

func (c foreignChain) nftAccept(matches ...string) string {
	var script []string
	for _, match := range matches {
		script = append(script, fmt.Sprintf("insert rule %s %s %s %s accept", c.table.Family, c.table.Name, c.Name, match))
	}
	return "sudo nft '" + strings.ReplaceAll(strings.Join(script, "; "), "'", `'\''`) + "'"
}
