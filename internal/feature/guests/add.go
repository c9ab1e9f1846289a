package guests

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/machine/endpoint"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	// MaxGuests is how many guests one gateway may have.
	MaxGuests = 256
	// gatewayTimeout bounds each question to a gateway.
	gatewayTimeout = 10 * time.Second
)

var gatewayHeader = mux.Header{Kind: mux.Duplex, Method: "gateway", Version: 1}

// Add admits a guest, once its gateway has said how to reach it.
func (g *Service) Add(ctx context.Context, req api.GuestRequest) (api.Guest, error) {
	r := g.Roster.Current()
	if err := authority.MustBeFullAdmin(r, g.Roster.Self(), "guest add"); err != nil {
		return api.Guest{}, err
	}
	given, err := g.checkGuestRequest(req)
	if err != nil {
		return api.Guest{}, api.Errorf(api.CodeInvalid, "%v", err)
	}
	via := ledger.Me(g.Roster)
	if req.Via != "" {
		var ok bool
		if via, ok = r.Find(req.Via); !ok {
			return api.Guest{}, fmt.Errorf("--via: no member has the name, address or ID %.80q; `tunneld members` lists them", req.Via)
		}
	}
	if err := r.WhyInactive(via.ID, time.Now()); err != nil {
		return api.Guest{}, fmt.Errorf("a gateway needs access, and %w", err)
	}
	if _, err := g.enrol(ctx, req, via, true); err != nil {
		return api.Guest{}, err
	}
	terms, err := g.askGateway(ctx, via, &pb.GatewayQuery{First: len(r.Guests(via.ID)) == 0, Port: uint32(given.Port)})
	if err != nil {
		return api.Guest{}, err
	}
	if string(terms.GetWireguardKey()) == string(req.PublicKey) {
		return api.Guest{}, api.Errorf(api.CodeInvalid, "that is the gateway's WireGuard key; make a new one")
	}
	added := api.Guest{GatewayKey: terms.GetWireguardKey(), Networks: r.Ranges()}
	if added.Endpoint, added.Notices, err = guestEndpoint(via.Name, given, terms); err != nil {
		return api.Guest{}, err
	}
	if req.User != "" {
		if err := g.Raise(ctx, req.Force); err != nil {
			return api.Guest{}, err
		}
	}
	if added.Listing, err = g.enrol(ctx, req, via, false); err != nil {
		return api.Guest{}, err
	}
	if terms, err = g.askGateway(ctx, via, &pb.GatewayQuery{Guest: added.ID[:]}); err != nil {
		added.Notices = append(added.Notices, fmt.Sprintf("%s is added, but cannot connect yet: %v.", added.Name, err))
	}
	if terms.GetNames() {
		added.NameServer, added.Domain = r.NameServer(), r.Domain()
	} else {
		added.Notices = append(added.Notices, fmt.Sprintf("The file names no DNS server, since %s does not answer as one; `tunneld doctor` there says why, unless it needs an upgrade.", via.Name))
	}
	return added, nil
}

// checkGuestRequest returns the endpoint, which is zero if none is given.
func (g *Service) checkGuestRequest(req api.GuestRequest) (given endpoint.Endpoint, err error) {
	if len(req.PublicKey) != len(guest.PublicKey{}) {
		return given, errors.New("public_key must be the 32 bytes of a WireGuard public key, in base64")
	}
	if req.Endpoint == "" {
		return given, nil
	}
	return g.parseEndpoint(req.Endpoint)
}

func (g *Service) parseEndpoint(text string) (given endpoint.Endpoint, err error) {
	if given, err = endpoint.Parse(text); err != nil {
		return given, fmt.Errorf("--endpoint: %w", err)
	}
	if addr, _ := netip.ParseAddr(given.Host); g.Roster.Current().InRange(addr) {
		return given, fmt.Errorf("--endpoint: %s is inside the session; give the gateway's real name or address", addr)
	}
	return given, nil
}

// enrol writes a guest into the roster, or in a rehearsal only sees that it could.
func (g *Service) enrol(ctx context.Context, req api.GuestRequest, via roster.Member, rehearsal bool) (listed api.Listing, err error) {
	err = authority.OnBehalf(g.Signer, api.CallingUser(ctx)).Change("guest add", func(before *roster.Roster, key identity.Key) (*roster.Roster, error) {
		if len(before.Guests(via.ID)) >= MaxGuests {
			return nil, fmt.Errorf("%s has %d guests, which is the limit; remove one, or name another gateway with --via", via.Name, MaxGuests)
		}
		r := before
		if rehearsal && req.User != "" {
			if r, err = r.Raise(key, time.Now()); err != nil {
				return nil, err
			}
		}
		r, m, err := r.AddGuestOf(key, req.Name, roster.Guest{Key: [32]byte(req.PublicKey), Gateway: via.ID}, req.User, time.Now())
		if err == nil {
			r, err = r.SetTags(key, m.ID, req.Tags, time.Now())
		}
		var failing []string
		if err == nil {
			failing, err = new(rulebook.Tests).VetMember(before, r, m.ID)
		}
		if err != nil || rehearsal {
			return before, err
		}
		m, _ = r.Member(m.ID)
		listed = status.Listing(r, m)
		listed.FailingTests = failing
		return r, nil
	})
	return listed, err
}

// guestEndpoint returns the host:port that a guest calls, and what that takes.
func guestEndpoint(gateway string, given endpoint.Endpoint, terms *pb.GatewayTerms) (hostPort string, notices []string, err error) {
	port, at := uint16(terms.GetPort()), given
	if at.Host == "" {
		// The gateway's word goes into a file that root may run, so it is parsed too.
		if at, err = endpoint.Parse(terms.GetHost()); err != nil {
			return "", nil, fmt.Errorf("%s has no address that a guest could call; name one with --endpoint, or another gateway with --via", gateway)
		}
		if at.Port = 0; endpoint.IsLocal(at.WithDefault(port)) {
			return "", nil, fmt.Errorf("%s is behind a NAT or has no public address, so a guest could not call it. "+
				"Name a public member with --via; or forward UDP port %d to %[1]s and give the router's public address with --endpoint; "+
				"or, for its LAN alone, use --endpoint %[3]s", gateway, port, at.Host)
		}
	}
	hostPort = at.WithDefault(port)
	notices = []string{fmt.Sprintf("The guest calls %s. That must lead, through any router or firewall, to UDP port %d of %s.", hostPort, port, gateway)}
	if endpoint.IsLocal(hostPort) {
		notices = append(notices, fmt.Sprintf("%s is not a public address, so the guest can connect only from that network.", at.Host))
	}
	return hostPort, notices, nil
}

func (g *Service) askGateway(ctx context.Context, via roster.Member, query *pb.GatewayQuery) (terms *pb.GatewayTerms, err error) {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	if via.ID == g.Roster.Self() {
		terms, err = g.gatewayTerms(ctx, query)
	} else {
		terms, err = g.queryGateway(ctx, via.ID, query)
	}
	switch {
	case err == nil:
		return terms, nil
	case errors.Is(err, mux.ErrUnreachable), errors.Is(err, mux.ErrLinkLost), errors.Is(err, context.DeadlineExceeded):
		return nil, api.Errorf(api.CodeOffline, "the gateway %s is offline, or cannot be reached; see `tunneld status`", via.Name)
	}
	return nil, fmt.Errorf("the gateway %s: %w", via.Name, err)
}

func (g *Service) queryGateway(ctx context.Context, gateway identity.ID, query *pb.GatewayQuery) (*pb.GatewayTerms, error) {
	s, err := g.Mux.Open(ctx, gateway, gatewayHeader)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	g.Control.Open(gateway) // which brings it the roster
	terms := new(pb.GatewayTerms)
	if err = stream.SendGreeting(s, query); err == nil {
		err = stream.ReadGreeting(ctx, s, terms)
	}
	if err == nil && (len(terms.GetWireguardKey()) != len(guest.PublicKey{}) || terms.GetPort() == 0 || terms.GetPort() > math.MaxUint16) {
		err = &mux.Error{Code: mux.CodeProtocol}
	}
	return terms, err
}

func (g *Service) serveGatewayQuery(s *mux.Stream) {
	if g.Roster.Current().Role(s.Peer()) != roster.RoleFull {
		s.Abort(mux.CodeDenied, "only the session's host or another admin adds guests")
		return
	}
	ctx, cancel := context.WithTimeout(s.Context(), gatewayTimeout)
	defer cancel()
	var query pb.GatewayQuery
	if stream.ReadGreeting(ctx, s, &query) != nil || query.GetPort() > math.MaxUint16 {
		s.Abort(mux.CodeProtocol, "")
	} else if terms, err := g.gatewayTerms(ctx, &query); err != nil {
		s.Abort(mux.CodeFailed, err.Error())
	} else {
		_ = stream.SendGreeting(s, terms) // the host has left
	}
}

func (g *Service) gatewayTerms(ctx context.Context, query *pb.GatewayQuery) (*pb.GatewayTerms, error) {
	if g.Userspace {
		return nil, fmt.Errorf("%w; name another with --via", errUserspaceGateway)
	}
	if id, err := identity.IDFromBytes(query.GetGuest()); err == nil {
		if err := g.await(ctx, id); err != nil {
			return nil, err
		}
	}
	port, err := g.choosePort(query.GetFirst(), uint16(query.GetPort()))
	key := g.key().Public()
	terms := &pb.GatewayTerms{WireguardKey: key[:], Port: uint32(port), Host: g.Address}
	terms.Names = g.Names.AnswersAt(g.Roster.Current().NameServer())
	if own := endpoint.Own(g.Network.Addrs()); terms.Host == "" && len(own) > 0 {
		terms.Host = own[0].Host
	}
	return terms, err
}

// await returns once the roster has a guest, and the device and the name server know of it.
func (g *Service) await(ctx context.Context, id identity.ID) error {
	if !ledger.Await(ctx, g.Roster, func(r *roster.Roster) bool { return r.Has(id) }) {
		return ctx.Err()
	}
	g.Names.Update()
	return g.update()
}
