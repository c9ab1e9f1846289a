package firewall

import (
	"context"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

// Lend hands a server the lookups that other machines send through this one to an IPv4
// address that nobody has. It takes those that come in by links, or with none, all that
// no other such Detour takes. The server listens on every address, and nothing else reaches it.
func Lend(addr netip.Addr, port uint16, links []string) (*Detour, error) {
	entrances, priority := []rule{nil}, *nftables.ChainPriorityNATDest-1 // ahead of a proxy that takes all lookups
	if len(links) > 0 {
		entrances, priority = nil, priority-1
		for _, link := range links {
			entrances = append(entrances, named(expr.MetaKeyIIFNAME, link))
		}
	}
	var lent []rule
	for _, t := range transports {
		for _, entrance := range entrances {
			lent = append(lent, all(toAddr4(addr), toPort(t.proto, portDNS), entrance, redirectTo(port)))
		}
	}
	return newDetour(netip.AddrPortFrom(addr, port), []chain{
		{"lent", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, &priority, lent},
		onlyRedirected(port),
	})
}

func toAddr4(addr netip.Addr) rule {
	return all(family(byte(nftables.TableFamilyIPv4)), payload(expr.PayloadBaseNetworkHeader, destinationOffset4, 4), compare(expr.CmpOpEq, addr.AsSlice()...))
}

// WatchBridges calls found with the bridges that have only containers and VMs on them, at
// once and whenever they may have changed, until ctx ends.
func WatchBridges(ctx context.Context, found func([]string)) error {
	notices, err := underlay.Notices(ctx)
	if err != nil {
		return err
	}
	for ok := true; ok; ok = task.Sleep(ctx, surveyPause) && task.Wait(ctx, notices) {
		m, err := survey()
		if err != nil {
			continue // the next notice brings another try
		}
		var names []string
		for _, b := range m.bridges {
			if b.private {
				names = append(names, b.name)
			}
		}
		found(names)
	}
	return nil
}
