package guests

import (
	"context"
	"fmt"
	"net/netip"

	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Endpoint returns the host:port that this machine's guests call, given its public name
// and perhaps a port, and says what that takes.
func (g *Service) Endpoint(ctx context.Context, public string) (hostPort string, notices []string, err error) {
	given, err := g.parseEndpoint(public)
	if err != nil {
		return "", nil, err
	}
	if g.Userspace {
		return "", nil, errUserspaceGateway
	}
	terms, err := g.gatewayTerms(ctx, &pb.GatewayQuery{First: len(g.guests()) == 0, Port: uint32(given.Port)})
	if err != nil {
		return "", nil, err
	}
	return guestEndpoint(ledger.Me(g.Roster).Name, given, terms)
}

// Full reports whether this gateway has as many guests as one may.
func (g *Service) Full() bool { return len(g.guests()) >= MaxGuests }

// AddDevice makes a key, has admit put its public half in the roster, and returns the only copy of
// the profile. That routes the approved subnets. With exit it routes everything, provided that the
// policy lets the device reach the internet; exits says whether it does.
func (g *Service) AddDevice(ctx context.Context, public string, exit bool, admit func(key [32]byte) (roster.Member, error)) (profile string, exits bool, err error) {
	if g.Full() {
		return "", false, fmt.Errorf("this gateway has %d guests, which is the limit", MaxGuests)
	}
	p := guest.Profile{Key: guest.NewKey(), Gateway: g.key().Public()}
	if p.Endpoint, _, err = g.Endpoint(ctx, public); err != nil {
		return "", false, err
	}
	m, err := admit(p.Key.Public())
	if err != nil {
		return "", false, err
	}
	_ = g.await(ctx, m.ID) // the gateway keeps trying, and status tells
	r := g.Roster.Current()
	p.IPv4, p.IPv6, p.Networks = m.IPv4, m.IPv6, r.Reachable()
	if exits = exit && g.Filter.Rules().AllowsInternet(m.ID); exits {
		p.Networks = everywhere
	}
	if g.Names.AnswersAt(r.NameServer()) {
		p.NameServer, p.Domain = r.NameServer(), r.Domain()
	}
	return p.Text() + "\n", exits, nil
}
