package guests

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/guests/guest"
	"tunneld/internal/feature/status"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	// presenceWait is how long a status waits for gateways. A later answer serves the next one.
	presenceWait = status.Timeout / 2
	// An answer is not asked for again within presenceRest, nor used after presenceLife.
	presenceRest = 2 * time.Second
	presenceLife = time.Minute
	maxPresence  = 64 * MaxGuests // bytes
)

var presenceHeader = mux.Header{Kind: mux.Duplex, Method: "presence", Version: 1}

// inquiries has the latest question to each gateway.
type inquiries struct {
	mu sync.Mutex
	to map[identity.ID]*inquiry
}

type inquiry struct {
	done chan struct{}
	// These are guarded by the mutex. Until done, they are those of the inquiry before.
	ended    time.Time
	contacts map[identity.ID]guest.Contact // nil if the gateway did not say
}

// contacts says when this gateway last heard from each of its guests.
func (g *Service) contacts() map[identity.ID]guest.Contact {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.contactsLocked()
}

// Online returns those of this gateway's guests that are connected.
func (g *Service) Online() map[identity.ID]bool {
	online := make(map[identity.ID]bool)
	for id, contact := range g.contacts() {
		online[id] = contact.Connected()
	}
	return online
}

// servePresence tells no guest's real address.
func (g *Service) servePresence(s *mux.Stream) {
	if !g.Roster.Current().Active(s.Peer(), time.Now()) {
		s.Abort(mux.CodeDenied, "")
		return
	}
	var presence pb.GuestPresence
	for id, contact := range g.contacts() {
		if !contact.Handshake.IsZero() {
			silence := max(time.Since(contact.Handshake), 0) / time.Second
			presence.Guests = append(presence.Guests, &pb.GuestPresence_Guest{Id: id[:], Silence: uint32(silence)})
		}
	}
	data, _ := proto.Marshal(&presence) // which has no text to be invalid
	_ = s.SetDeadline(time.Now().Add(gatewayTimeout))
	_ = s.Send(data) // the member has left
}

func (g *Service) askPresence(ctx context.Context, gateway identity.ID) (map[identity.ID]guest.Contact, error) {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	s, err := g.Mux.Open(ctx, gateway, presenceHeader)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Abort(mux.CodeClosed, "") })()
	var presence pb.GuestPresence
	data, err := s.NextWithin(maxPresence)
	if err == nil {
		err = proto.Unmarshal(data, &presence)
	}
	if err != nil {
		return nil, err
	}
	contacts := make(map[identity.ID]guest.Contact)
	for _, heard := range presence.GetGuests() {
		id, err := identity.IDFromBytes(heard.GetId())
		if err != nil {
			return nil, err
		}
		contacts[id] = guest.Contact{Handshake: time.Now().Add(-time.Duration(heard.GetSilence()) * time.Second).Truncate(time.Second)}
	}
	return contacts, nil
}

// inquire asks a gateway, unless it is being asked or has just been.
func (g *Service) inquire(gateway identity.ID) *inquiry {
	in := &g.inquiries
	in.mu.Lock()
	defer in.mu.Unlock()
	next := &inquiry{done: make(chan struct{})}
	if last := in.to[gateway]; last != nil {
		if !last.over() || time.Since(last.ended) < presenceRest {
			return last
		}
		next.ended, next.contacts = last.ended, last.contacts
	}
	maps.DeleteFunc(in.to, func(_ identity.ID, old *inquiry) bool { return old.over() && time.Since(old.ended) > presenceLife })
	if in.to == nil {
		in.to = make(map[identity.ID]*inquiry)
	}
	in.to[gateway] = next
	g.Tasks.Go(func(ctx context.Context) {
		contacts, err := g.askPresence(ctx, gateway)
		if err != nil {
			g.Log.Debug("a gateway does not say which guests are online", "peer", gateway.Short(), "err", err)
		}
		in.mu.Lock()
		defer in.mu.Unlock()
		next.ended, next.contacts = time.Now(), contacts
		close(next.done)
	})
	return next
}

func (q *inquiry) over() bool {
	select {
	case <-q.done:
		return true
	default:
		return false
	}
}

// hearsay returns by name the answers of those gateways of peers that are online and say.
func (g *Service) hearsay(ctx context.Context, peers []api.Peer) map[string]map[identity.ID]guest.Contact {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil // as for a probe of health, which would otherwise keep links awake for ever
	}
	asked := make(map[string]*inquiry)
	for _, peer := range peers {
		if peer.Gateway == "" || asked[peer.Gateway] != nil {
			continue
		}
		if via, ok := status.PeerNamed(peers, peer.Gateway); ok && via.Online && !g.Shuns(via.ID) {
			asked[via.Name] = g.inquire(via.ID)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, presenceWait)
	defer cancel()
	answers := make(map[string]map[identity.ID]guest.Contact)
	for name, q := range asked {
		task.Wait(ctx, q.done)
		g.inquiries.mu.Lock()
		if q.contacts != nil && time.Since(q.ended) < presenceLife {
			answers[name] = q.contacts
		}
		g.inquiries.mu.Unlock()
	}
	return answers
}

// Report needs a status that already says who is online. Only a gateway hears from its
// guests, so other gateways are asked, even if that wakes their links. The guests of one that
// does not say count as online while it is.
func (g *Service) Report(ctx context.Context, report *api.Status) {
	g.mu.Lock()
	own, trouble := g.contactsLocked(), g.trouble
	g.mu.Unlock()
	if trouble != nil {
		report.Notices = append(report.Notices, fmt.Sprintf("This machine's guests are cut off: %v.", trouble))
	}
	others := g.hearsay(ctx, report.Peers)
	for i := range report.Peers {
		peer := &report.Peers[i]
		if peer.Gateway == "" {
			continue
		}
		peer.Path = api.PathGuest
		if contact, ours := own[peer.ID]; ours {
			peer.Online, peer.LastSeen = contact.Connected(), contact.Handshake
			peer.RxBytes, peer.TxBytes = contact.RxBytes, contact.TxBytes
			if peer.Online {
				peer.Endpoint = contact.Endpoint.String()
			}
		} else if contacts, said := others[peer.Gateway]; said {
			peer.Online, peer.LastSeen = contacts[peer.ID].Connected(), contacts[peer.ID].Handshake
		} else if via, ok := status.PeerNamed(report.Peers, peer.Gateway); ok {
			peer.Online, peer.Unknown = via.Online, via.Unknown
		}
	}
}
