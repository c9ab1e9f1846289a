package dns

import (
	"context"
	"net/netip"
	"slices"

	wire "github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

// Addrs returns the addresses of a name, IPv4 first. It fails only if it has
// none and a question went unanswered.
func Addrs(ctx context.Context, answer Answerer, name string) ([]netip.Addr, error) {
	if _, ok := wire.IsDomainName(name); !ok {
		return nil, nil
	}
	var found [2][]netip.Addr
	var asking errgroup.Group
	for i, kind := range []uint16{wire.TypeA, wire.TypeAAAA} {
		asking.Go(func() error {
			reply, err := answer(ctx, new(Msg).SetQuestion(wire.Fqdn(name), kind))
			if err == nil {
				found[i] = addrsIn(reply)
			}
			return err
		})
	}
	err := asking.Wait()
	if addrs := slices.Concat(found[:]...); len(addrs) > 0 {
		return addrs, nil
	}
	return nil, err
}

func addrsIn(reply *Msg) (addrs []netip.Addr) {
	for _, record := range reply.Answer {
		var raw []byte
		switch record := record.(type) {
		case *wire.A:
			raw = record.A
		case *wire.AAAA:
			raw = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(raw); ok {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}
