package roster

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// Limits of a session's relays.
const (
	MaxRelays     = 16
	MaxRelayAddrs = 4 // of one relay
)

// A Relay is what the admins say of a member that passes others' datagrams on.
type Relay struct {
	Addrs []netip.AddrPort // where it was last known to be, for members that no server tells
}

func (r *Relay) equal(other *Relay) bool {
	return r == other || r != nil && other != nil && slices.Equal(r.Addrs, other.Addrs)
}

// Relays returns the members that relay, by rising address. Admins that were apart may have
// named too many, and the rest then wait for a place.
func (r *Roster) Relays() (relays []Member) {
	for m := range r.relays.all() {
		if relays = append(relays, m); len(relays) == MaxRelays {
			break
		}
	}
	return relays
}

// Relay returns nil unless id is among Relays. A nil Roster has none.
func (r *Roster) Relay(id identity.ID) (relay *Relay) {
	if r == nil {
		return nil
	}
	place := 0
	r.relays.each(func(m *Member) {
		if place++; m.ID == id && place <= MaxRelays {
			relay = m.Relay
		}
	})
	return relay
}

// SetRelay makes a member a relay, or with nil ends that. It returns r if nothing is new.
func (r *Roster) SetRelay(key identity.Key, id identity.ID, relay *Relay, now time.Time) (*Roster, error) {
	return r.setRelay(key, id, relay, r.nextStamp(), now)
}

// MoveRelay gives a relay other addresses. Its stamp is the least that counts, so it does
// not bring back one that another admin has just taken off the list.
func (r *Roster) MoveRelay(key identity.Key, id identity.ID, addrs []netip.AddrPort, now time.Time) (*Roster, error) {
	stamp := least
	if r.Relay(id) == nil {
		return r, nil
	} else if r.team == nil {
		stamp = r.nextStamp()
	}
	return r.setRelay(key, id, &Relay{addrs}, stamp, now)
}

func (r *Roster) setRelay(key identity.Key, id identity.ID, relay *Relay, stamp Stamp, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	switch {
	case !ok:
		return nil, ErrNoMember
	case m.Relay.equal(relay):
		return r, nil
	case m.Guest != nil:
		return nil, fmt.Errorf("%s is a guest, and runs no tunneld; choose another from `tunneld members`", m.Name)
	case m.Relay == nil && r.relays.len() >= MaxRelays:
		return nil, fmt.Errorf("a session can have %d relays at most; drop one with `tunneld relays remove NAME`", MaxRelays)
	}
	event := m.event(EventRelayRemoved, "")
	if relay != nil {
		event = m.event(EventRelay, "addresses: "+summary(relay.Encode().Addrs))
	}
	m.Relay, m.relaySet = relay, stamp
	return r.commit(key, now, event, m.encode())
}

// Encode returns nil for nil.
func (r *Relay) Encode() *pb.RosterRelay {
	if r == nil {
		return nil
	}
	out := new(pb.RosterRelay)
	for _, addr := range r.Addrs {
		out.Addrs = append(out.Addrs, addr.String())
	}
	return out
}

// DecodeRelay undoes [Relay.Encode].
func DecodeRelay(in *pb.RosterRelay) (*Relay, error) {
	if in == nil {
		return nil, nil
	}
	if len(in.Addrs) > MaxRelayAddrs {
		return nil, fmt.Errorf("a relay can have %d addresses at most", MaxRelayAddrs)
	}
	relay := new(Relay)
	for _, text := range in.Addrs {
		addr, err := netip.ParseAddrPort(text)
		if err != nil || addr.Addr().Zone() != "" {
			return nil, fmt.Errorf("%.80q is no address for a relay", text)
		}
		relay.Addrs = append(relay.Addrs, addr)
	}
	return relay, nil
}

func (d *decoder) relay(in *pb.RosterRelay) *Relay {
	relay, err := DecodeRelay(in)
	d.check(err)
	return relay
}
