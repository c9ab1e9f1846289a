package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/guest"
	"tunneld/internal/pb"
	"tunneld/internal/roster"
	"tunneld/mux"
)

const (
	// maxGuests is how many guests one gateway may have.
	maxGuests = 256
	// gatewayTimeout bounds each question to a gateway.
	gatewayTimeout = 10 * time.Second
)

var gatewayHeader = mux.Header{Kind: mux.Duplex, Method: "gateway", Version: 1}

// AddGuest admits a guest, once its gateway has said how to reach it.
func (n *Node) AddGuest(ctx context.Context, req api.GuestRequest) (api.Guest, error) {
	r := n.ledger.current()
	if err := MustHost(r, n.self, "guest add"); err != nil {
		return api.Guest{}, err
	}
	given, err := n.checkGuestRequest(req)
	if err != nil {
		return api.Guest{}, api.Errorf(api.CodeInvalid, "%v", err)
	}
	via := r.Host()
	if req.Via != "" {
		var ok bool
		if via, ok = findMember(r, strings.TrimSpace(req.Via)); !ok {
			return api.Guest{}, fmt.Errorf("--via: no member has the name, address or ID %.80q; `tunneld members` lists them", req.Via)
		}
	}
	if _, err := n.enrol(req, via, true); err != nil {
		return api.Guest{}, err
	}
	terms, err := n.askGateway(ctx, via, &pb.GatewayQuery{First: len(r.Owners().Guests(via.ID)) == 0, Port: uint32(given.port)})
	if err != nil {
		return api.Guest{}, err
	}
	if string(terms.GetWireguardKey()) == string(req.PublicKey) {
		return api.Guest{}, api.Errorf(api.CodeInvalid, "that is the gateway's WireGuard key; make a new one")
	}
	added := api.Guest{GatewayKey: terms.GetWireguardKey(), Networks: []netip.Prefix{r.Range4(), r.Range6()}}
	if added.Endpoint, added.Notices, err = guestEndpoint(via.Name, given, terms); err != nil {
		return api.Guest{}, err
	}
	if added.Listing, err = n.enrol(req, via, false); err != nil {
		return api.Guest{}, err
	}
	if _, err := n.askGateway(ctx, via, &pb.GatewayQuery{Guest: added.ID[:]}); err != nil {
		added.Notices = append(added.Notices, fmt.Sprintf("%s is added, but cannot connect yet: %v.", added.Name, err))
	}
	return added, nil
}

// checkGuestRequest returns the endpoint, which is zero if none is given.
func (c *core) checkGuestRequest(req api.GuestRequest) (given endpoint, err error) {
	if len(req.PublicKey) != len(guest.PublicKey{}) {
		return given, errors.New("public_key must be the 32 bytes of a WireGuard public key, in base64")
	}
	if req.Endpoint == "" {
		return given, nil
	}
	if given, err = parseEndpoint(req.Endpoint); err != nil {
		return given, fmt.Errorf("--endpoint: %w", err)
	}
	if addr, _ := netip.ParseAddr(given.host); c.tunneled(addr) {
		return given, fmt.Errorf("--endpoint: %s is inside the session; give the gateway's real name or address", addr)
	}
	return given, nil
}

// enrol writes a guest into the roster, or in a rehearsal only sees that it could.
func (c *core) enrol(req api.GuestRequest, via roster.Member, rehearsal bool) (listed api.Listing, err error) {
	err = c.ledger.change(func(before *roster.Roster) (*roster.Roster, error) {
		if len(before.Owners().Guests(via.ID)) >= maxGuests {
			return nil, fmt.Errorf("%s has %d guests, which is the limit; remove one, or name another gateway with --via", via.Name, maxGuests)
		}
		r, m, err := before.AddGuest(c.key, req.Name, roster.Guest{Key: [32]byte(req.PublicKey), Gateway: via.ID}, time.Now())
		if err == nil {
			r, err = r.SetTags(c.key, m.ID, req.Tags, time.Now())
		}
		if err != nil || rehearsal {
			return before, err
		}
		m, _ = r.Member(m.ID)
		listed = listMember(r, m)
		return r, nil
	})
	return listed, err
}

// guestEndpoint returns the host:port that a guest calls, and what that takes.
func guestEndpoint(gateway string, given endpoint, terms *pb.GatewayTerms) (hostPort string, notices []string, err error) {
	port, at := uint16(terms.GetPort()), given
	if at.host == "" {
		// The gateway's word goes into a file that root may run, so it is parsed too.
		if at, err = parseEndpoint(terms.GetHost()); err != nil {
			return "", nil, fmt.Errorf("%s has no address that a guest could call; name one with --endpoint, or another gateway with --via", gateway)
		}
		if at.port = 0; isLocalAddress(at.withDefault(port)) {
			return "", nil, fmt.Errorf("%s is behind a NAT or has no public address, so a guest could not call it. "+
				"Name a public member with --via; or forward UDP port %d to %[1]s and give the router's public address with --endpoint; "+
				"or, for its LAN alone, use --endpoint %[3]s", gateway, port, at.host)
		}
	}
	hostPort = at.withDefault(port)
	notices = []string{fmt.Sprintf("The guest calls %s. That must lead, through any router or firewall, to UDP port %d of %s.", hostPort, port, gateway)}
	if isLocalAddress(hostPort) {
		notices = append(notices, fmt.Sprintf("%s is not a public address, so the guest can connect only from that network.", at.host))
	}
	return hostPort, notices, nil
}

func (n *Node) askGateway(ctx context.Context, via roster.Member, query *pb.GatewayQuery) (terms *pb.GatewayTerms, err error) {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	if via.ID == n.self {
		terms, err = n.gatewayTerms(ctx, query)
	} else {
		terms, err = n.queryGateway(ctx, via.ID, query)
	}
	switch {
	case err == nil:
		return terms, nil
	case errors.Is(err, mux.ErrUnreachable), errors.Is(err, mux.ErrLinkLost), errors.Is(err, context.DeadlineExceeded):
		return nil, api.Errorf(api.CodeOffline, "the gateway %s is offline, or cannot be reached; see `tunneld status`", via.Name)
	}
	return nil, fmt.Errorf("the gateway %s: %w", via.Name, err)
}

func (n *Node) queryGateway(ctx context.Context, gateway identity.ID, query *pb.GatewayQuery) (*pb.GatewayTerms, error) {
	s, err := n.transport.mux.Open(ctx, gateway, gatewayHeader)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	n.control.open(gateway) // which brings it the roster
	terms := new(pb.GatewayTerms)
	if err = sendGreeting(s, query); err == nil {
		err = readGreeting(ctx, s, terms)
	}
	if err == nil && (len(terms.GetWireguardKey()) != len(guest.PublicKey{}) || terms.GetPort() == 0 || terms.GetPort() > math.MaxUint16) {
		err = &mux.Error{Code: mux.CodeProtocol}
	}
	return terms, err
}

func (n *Node) serveGatewayQuery(s *mux.Stream) {
	if s.Peer() != n.host {
		s.Abort(mux.CodeDenied, "only the session's host adds guests")
		return
	}
	ctx, cancel := context.WithTimeout(s.Context(), gatewayTimeout)
	defer cancel()
	var query pb.GatewayQuery
	if readGreeting(ctx, s, &query) != nil || query.GetPort() > math.MaxUint16 {
		s.Abort(mux.CodeProtocol, "")
	} else if terms, err := n.gatewayTerms(ctx, &query); err != nil {
		s.Abort(mux.CodeFailed, err.Error())
	} else {
		_ = sendGreeting(s, terms) // the host has left
	}
}

func (n *Node) gatewayTerms(ctx context.Context, query *pb.GatewayQuery) (*pb.GatewayTerms, error) {
	if n.DialLocal != nil {
		return nil, fmt.Errorf("%w; name another with --via", errUserspaceGateway)
	}
	if id, err := identity.IDFromBytes(query.GetGuest()); err == nil {
		if err := n.gateway.await(ctx, id); err != nil {
			return nil, err
		}
	}
	port, err := n.gateway.choosePort(query.GetFirst(), uint16(query.GetPort()))
	key := n.gateway.key().Public()
	terms := &pb.GatewayTerms{WireguardKey: key[:], Port: uint32(port)}
	if n.advertiser != nil && len(n.advertiser.given) > 0 {
		terms.Host = n.advertiser.given[0].host
	} else if own := ownEndpoints(n.Network.Addrs()); len(own) > 0 {
		terms.Host = own[0].host
	}
	return terms, err
}

// await returns once the roster has a guest, and the device knows of it.
func (g *gateway) await(ctx context.Context, id identity.ID) error {
	for r, changed := g.ledger.watch(); !isMember(r, id); r, changed = g.ledger.watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return g.update()
}
