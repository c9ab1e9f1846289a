package names

import (
	"context"
	"net/netip"

	"tunneld/identity"
	"tunneld/internal/machine/dns"
)

// answer is this machine's name server. Of the session's domain, its forwards and those of
// the machine's other daemons, the narrowest that holds a name decides.
func (s *Service) answer(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if reply := dns.AnswerProbe(query); reply != nil {
		return reply, nil
	}
	r, name := s.live(), dns.Name(query)
	own := s.ipv6.Lookup(ctx, r, query)
	if own != nil && !dns.Unknown(own) {
		return dns.Complete(ctx, query, own, s.answerForeign)
	}
	zone := r.ForwardOf(name)
	if _, ours := r.Relative(name); ours {
		zone = r.Domain()
	}
	if theirs, sibling := s.Resolver.SiblingFor(name); len(theirs) > len(zone) || theirs == r.Domain() {
		return dns.Forward(ctx, dns.Dial, []netip.AddrPort{sibling}, query)
	}
	if dns.MayNameMember(query) && (own != nil || zone == "") {
		if theirs := s.Resolver.AskSiblings(ctx, query); theirs != nil {
			return theirs, nil
		}
	}
	if own != nil {
		return own, nil
	}
	return s.answerForeign(ctx, query)
}

func (s *Service) answerForeign(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if s.Roster.Current().ForwardOf(dns.Name(query)) != "" {
		return s.viaOffice(ctx, query)
	}
	return s.forward(ctx, query)
}

// answerStray takes the lookups that are diverted while an exit node is chosen.
func (s *Service) answerStray(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if s.Roster.Current().ForwardOf(dns.Name(query)) != "" {
		return s.answer(ctx, query)
	}
	return s.viaExit(ctx, query)
}

// forward resolves a foreign name. With an exit node chosen it asks nobody else,
// whatever has become of that node.
func (s *Service) forward(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if s.Exit.Get() == (identity.ID{}) {
		return s.local(ctx, query)
	}
	return s.viaExit(ctx, query)
}
