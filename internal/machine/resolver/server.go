package resolver

import (
	"errors"
	"net/netip"

	"tunneld/internal/machine/dns"
	"tunneld/internal/machine/firewall"
)

// A server is a name server, and the detour by which lookups come to it.
type server struct {
	*dns.Server
	detour *firewall.Detour // nil if it holds port 53 itself
}

// serveAt answers at port 53 of addr, without holding that port if it can.
func serveAt(addr netip.Addr, answer dns.Answerer) (*server, error) {
	s, err := dns.Listen(netip.AddrPortFrom(addr, 0), answer)
	if err != nil {
		return nil, err
	}
	if detour, err := firewall.StandIn(s.Addr()); err == nil {
		return &server{s, detour}, nil
	}
	_ = s.Close() // nobody knew of it
	if s, err = dns.Listen(netip.AddrPortFrom(addr, dns.Port), answer); err != nil {
		return nil, err
	}
	return &server{Server: s}, nil
}

func (s *server) close() (err error) {
	if s == nil {
		return nil
	}
	if s.detour != nil {
		err = s.detour.Close()
	}
	return errors.Join(err, s.Close())
}

func (s *System) listen(addr netip.Addr, answer dns.Answerer) error {
	if now := s.server.Load(); now != nil && now.Addr().Addr() == addr {
		return nil
	}
	next, err := serveAt(addr, answer)
	if err != nil {
		return err
	}
	return s.server.Swap(next).close()
}

// HoldsPort reports whether our server keeps others from port 53 of every address.
func (s *System) HoldsPort() bool {
	now := s.server.Load()
	return now != nil && now.detour == nil
}

// Divert has answer take every lookup that would leave the machine outside the
// tunnel, whatever server it was meant for, until a call with nil. It catches
// those who do not follow a [Plan]: containers, the host of our own container,
// and the other scopes of systemd-resolved.
func (s *System) Divert(answer dns.Answerer) error {
	if answer == nil {
		return s.diverted.Swap(nil).close()
	}
	if s.diverted.Load() != nil {
		return nil
	}
	relay, err := dns.Listen(netip.AddrPortFrom(netip.IPv4Unspecified(), 0), answer)
	if err != nil {
		return err
	}
	detour, err := firewall.Divert(s.device, relay.Addr().Port())
	if err != nil {
		return errors.Join(err, relay.Close())
	}
	s.diverted.Store(&server{relay, detour})
	return nil
}
