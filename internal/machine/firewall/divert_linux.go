package firewall

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

const (
	// metaInputKind is the kernel's NFT_META_IIFKIND.
	metaInputKind expr.MetaKey = 26
	// surveyPause paces the looks at a machine whose network never rests.
	surveyPause = time.Second
)

// Divert hands a server the lookups that the node's table would refuse on port 53.
// The server listens on every address, and nothing else reaches it.
func Divert(iface string, port uint16) (*Detour, error) {
	m, err := survey()
	if err != nil {
		return nil, err
	}
	chains := diversion(iface, port, m)
	d, err := newDetour(netip.AddrPortFrom(netip.IPv4Unspecified(), port), chains)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	notices, err := underlay.Notices(ctx)
	if err != nil {
		cancel()
		_ = d.Close() // the first error says more
		return nil, err
	}
	d.stop = cancel
	d.following.Go(func() { d.follow(ctx, notices, iface, chains) })
	return d, nil
}

// follow takes in the bridges and tunnels that come and go. After a failure the
// earlier rules stand, and the next notice brings another try.
func (d *Detour) follow(ctx context.Context, notices <-chan struct{}, iface string, written []chain) {
	for task.Wait(ctx, notices) {
		if m, err := survey(); err == nil {
			if chains := diversion(iface, d.port, m); !reflect.DeepEqual(chains, written) && d.write(chains) == nil {
				written = chains
			}
		}
		task.Sleep(ctx, surveyPause)
	}
}

func diversion(iface string, port uint16, m machine) []chain {
	accept, drop := verdict(expr.VerdictAccept), verdict(expr.VerdictDrop)
	own, containers := []rule{all(marked(), accept)}, []rule{all(toThisMachine(), accept)}
	for _, link := range append([]string{iface}, m.inner...) {
		own = append(own, all(named(expr.MetaKeyOIFNAME, link), accept))
		containers = append(containers, all(routedTo(link), accept))
	}
	for _, b := range m.bridges {
		containers = append(containers, all(b.passing(), accept))
	}

	var astray []rule
	redirect := redirectTo(port)
	for _, t := range transports {
		own = append(own, all(toPort(t.proto, portDNS), redirect))
		for _, kind := range []string{"bridge", "veth"} {
			containers = append(containers, all(toPort(t.proto, portDNS), named(metaInputKind, kind), routedOnward(), redirect))
		}
		// A socket that is bound to an interface leaves by it even for 127.0.0.1.
		astray = append(astray, all(toPort(t.proto, port), notNamed(expr.MetaKeyOIFNAME, "lo"), redirected(), drop))
	}
	afterOthers := new(*nftables.ChainPriorityNATDest + 1) // such as a cluster's, for its own name server
	return []chain{
		{"own", nftables.ChainTypeNAT, nftables.ChainHookOutput, afterOthers, own},
		{"containers", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, afterOthers, containers},
		onlyRedirected(port),
		{"astray", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, nftables.ChainPriorityFilter, astray},
	}
}

func redirectTo(port uint16) rule {
	return all(loadPort(port), rule{&expr.Redir{RegisterProtoMin: register}})
}

// onlyRedirected keeps from a server's port whatever was addressed to it directly.
func onlyRedirected(port uint16) chain {
	var rules []rule
	for _, t := range transports {
		rules = append(rules, all(toPort(t.proto, port), redirected(), verdict(expr.VerdictAccept)), all(toPort(t.proto, port), verdict(expr.VerdictDrop)))
	}
	return chain{"direct", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityFilter, rules}
}

// routedTo is `fib daddr oifname LINK`.
func routedTo(link string) rule {
	return all(rule{&expr.Fib{Register: register, FlagDADDR: true, ResultOIFNAME: true}}, compare(expr.CmpOpEq, paddedName(link)...))
}

// routedOnward matches a packet that is not for the network that it came from.
func routedOnward() rule {
	return all(rule{&expr.Fib{Register: register, FlagDADDR: true, FlagIIF: true, ResultOIF: true}}, is(0))
}

// Intended returns the servers for which this machine's recently diverted
// lookups were meant, as far as the kernel tells.
func (d *Detour) Intended() (servers []netip.Addr) {
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		flows, _ := netlink.ConntrackTableList(netlink.ConntrackTable, family)
		for _, flow := range flows {
			if flow.Forward.DstPort == portDNS && flow.Reverse.SrcPort == d.port && flow.Reverse.SrcIP.IsLoopback() {
				server, _ := netip.AddrFromSlice(flow.Forward.DstIP)
				servers = append(servers, server.Unmap())
			}
		}
	}
	slices.SortFunc(servers, netip.Addr.Compare)
	return slices.Compact(servers)
}
