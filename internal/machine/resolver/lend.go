package resolver

import (
	"context"
	"errors"
	"io"
	"net/netip"

	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/firewall"
)

// Lend has answer take the lookups that other machines send through this one to addr, as
// [firewall.Lend] describes, until the result is closed.
func (*System) Lend(addr netip.Addr, links []string, answer dns.Answerer) (io.Closer, error) {
	s, err := dns.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), 0), answer)
	if err != nil {
		return nil, err
	}
	detour, err := firewall.Lend(addr, s.Addr().Port(), links)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return loan{&server{s, detour}}, nil
}

type loan struct{ server *server }

func (l loan) Close() error { return l.server.close() }

// WatchBridges is [firewall.WatchBridges].
func (*System) WatchBridges(ctx context.Context, found func([]string)) error {
	return firewall.WatchBridges(ctx, found)
}
