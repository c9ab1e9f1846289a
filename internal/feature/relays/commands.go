package relays

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
)

// List describes the relays of r. A status says who is online, and who is reached through each.
func List(r *roster.Roster, report api.Status) api.Relays {
	list := api.Relays{Relays: []api.Relay{}}
	for _, m := range r.Relays() {
		relay := api.Relay{Member: status.Member(r, m), Addresses: append([]netip.AddrPort{}, m.Relay.Addrs...), Peers: []string{}}
		relay.Online = m.ID == report.Self.ID && report.State == api.StateUp
		for _, peer := range report.Peers {
			if peer.ID == m.ID {
				relay.Online = peer.Online
			} else if peer.Via == m.Name {
				relay.Peers = append(relay.Peers, peer.Name)
			}
		}
		list.Relays = append(list.Relays, relay)
	}
	slices.SortFunc(list.Relays, func(a, b api.Relay) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// Add makes a member a relay, or refreshes the addresses of one. It returns once the member
// relays, or else says so among the notices.
func (s *Service) Add(ctx context.Context, signer authority.Signer, who string) (notices []string, _ error) {
	m, err := s.find("relays add", who)
	if err != nil {
		return nil, err
	}
	if err := s.unfit(m); err != nil {
		return nil, err
	}
	open, silent := s.ask(ctx, m.ID)
	direct := silent == nil && s.reaches(ctx, m.ID)
	relay := &roster.Relay{Addrs: best(append(s.sightings(ctx, m.ID), open...))}
	if m.Relay != nil && (len(relay.Addrs) == 0 || sameSet(relay.Addrs, m.Relay.Addrs)) {
		relay = m.Relay
	}
	if err := set(signer, "relays add", m, relay); err != nil {
		return nil, err
	}
	if silent == nil {
		_, silent = s.ask(ctx, m.ID)
	}
	switch r := s.Roster.Current(); {
	case silent != nil:
		notices = append(notices, fmt.Sprintf("%s does not answer, and relays once it is back. Run `tunneld relays add %[1]s` again then, to record where it is.", m.Name))
	case !direct:
		notices = append(notices, unreached(m).Text+" "+unreached(m).Fix)
	case len(open) == 0 && !reachedByAll(r, m.ID):
		notices = append(notices, fmt.Sprintf("%s has no public address of its own and no port mapping, so members behind hard NATs may not reach it. "+
			"Unless its UDP port is forwarded to it, do that, or choose another member.", m.Name))
	}
	return notices, nil
}

// Remove is the reverse of Add.
func (s *Service) Remove(ctx context.Context, signer authority.Signer, who string) (notices []string, _ error) {
	m, err := s.find("relays remove", who)
	if err != nil || m.Relay == nil {
		return nil, err
	}
	if err := set(signer, "relays remove", m, nil); err != nil {
		return nil, err
	}
	if _, silent := s.ask(ctx, m.ID); silent != nil {
		notices = append(notices, fmt.Sprintf("%s does not answer. Members stop using it as they hear of the change.", m.Name))
	}
	if r := s.Roster.Current(); r.Serverless() && len(active(r)) == 0 {
		notices = append(notices, fmt.Sprintf("The session has no other relay and no rendezvous, so members with no direct path are now cut off from each other. "+
			"`tunneld relays add %s` undoes that.", m.Name))
	}
	return notices, nil
}

func (s *Service) find(command, who string) (roster.Member, error) {
	r := s.Roster.Current()
	if err := authority.MustBeFullAdmin(r, s.Roster.Self(), command); err != nil {
		return roster.Member{}, err
	}
	m, ok := r.Find(who)
	if !ok {
		return m, fmt.Errorf("no member has the name, address or ID %.80q; `tunneld members` lists them", who)
	}
	return m, nil
}

// unfit says why m cannot relay, if it cannot.
func (s *Service) unfit(m roster.Member) error {
	if m.Guest != nil {
		return fmt.Errorf("%s is a guest, and runs no tunneld to relay with; choose another from `tunneld members`", m.Name)
	}
	if err := s.Roster.Current().WhyInactive(m.ID, time.Now()); err != nil {
		return fmt.Errorf("only a member with access can relay, and %w", err)
	}
	if s.tooOld(m) {
		return fmt.Errorf("the tunneld on %s is too old to relay; upgrade it there, let it connect, and try again", m.Name)
	}
	return nil
}

// tooOld reports whether m runs the first release, which neither relays nor uses a member that does.
func (s *Service) tooOld(m roster.Member) bool {
	return m.ID != s.Roster.Self() && cmp.Or(s.Transport.Levels.Stated(m.ID), m.Software.Level) < roster.Level2
}

func set(signer authority.Signer, command string, m roster.Member, relay *roster.Relay) error {
	return signer.Change(command, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetRelay(key, m.ID, relay, time.Now())
	})
}

// sameSet is for lists with no duplicates.
func sameSet(a, b []netip.AddrPort) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(addr netip.AddrPort) bool { return !slices.Contains(b, addr) })
}
