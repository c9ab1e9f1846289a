package files

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/session/ledger"
)

// An Account is a local user who wants to receive files.
type Account struct {
	Name string
	// Named means that it gets only what a sender addresses to it by name.
	Named bool
}

// A line holds the users who wait for files, in the order in which they came.
type line struct {
	mu      sync.Mutex
	waiting []*receiver
}

type receiver struct {
	Account
	from     identity.ID       // zero for any member
	transfer chan *stream.Conn // has room for the one
	left     <-chan struct{}
}

// Receive waits for a member's Send. The connection lasts no longer than ctx.
func (f *Service) Receive(ctx context.Context, who Account, req api.ReceiveRequest) (*stream.Conn, api.Partner, error) {
	from, err := f.sender(req)
	if err != nil {
		return nil, api.Partner{}, err
	}
	r := &receiver{who, from, make(chan *stream.Conn, 1), ctx.Done()}
	f.line.join(r)
	defer f.line.leave(r)
	select {
	case c := <-r.transfer:
		id, name := c.Peer()
		return c, api.Partner{Peer: name, ID: id.String(), User: who.Name}, nil
	case <-ctx.Done():
		return nil, api.Partner{}, ctx.Err()
	case <-f.Tasks.Context().Done():
		return nil, api.Partner{}, errors.New("the tunnel went down; see `tunneld status`")
	}
}

// Place says where a Receive would stand.
func (f *Service) Place(who Account, req api.ReceiveRequest) (api.Place, error) {
	if _, err := f.sender(req); err != nil {
		return api.Place{}, err
	}
	return api.Place{Address: fmt.Sprintf("%s@%s", who.Name, ledger.Me(f.Roster).Name), Named: who.Named, Behind: f.line.first()}, nil
}

func (f *Service) sender(req api.ReceiveRequest) (identity.ID, error) {
	if req.From == "" {
		return identity.ID{}, nil
	}
	m, err := status.FindPeer(f.Roster, req.From)
	return m.ID, err
}

func (l *line) join(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, r)
}

func (l *line) leave(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *receiver) bool { return other == r })
}

// first names the user who gets the next transfer that names none, or is "".
func (l *line) first() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.waiting {
		if !r.Named {
			return r.Name
		}
	}
	return ""
}

// take removes and returns the first who may have a transfer, or nil.
func (l *line) take(from identity.ID, user string) *receiver {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, r := range l.waiting {
		if (r.from == from || r.from == identity.ID{}) && (user == r.Name || user == "" && !r.Named) {
			l.waiting = slices.Delete(l.waiting, i, i+1)
			return r
		}
	}
	return nil
}
