package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A registration is the server's side of one HostSession or JoinSession, by either
// carrier. It evens out the two rosters, admits the node, and then reports each change.
type registration struct {
	server  *Server
	binding *binding
	request *pb.Registration
	hosting bool
	session *session
	holder  bool        // the node has a roster
	stated  roster.Head // the head that it gave
	out     io.Writer   // takes the replies
	progress
}

// A fetch brings the server what it lacks of the node's roster.
type fetch func(ctx context.Context, member bool) error

// registrationOf returns nil for a request of another kind.
func registrationOf(request *pb.RendezvousRequest) *pb.Registration {
	return cmp.Or(request.GetHostSession(), request.GetJoinSession())
}

func (s *Server) newRegistration(b *binding, request *pb.RendezvousRequest, out io.Writer) (*registration, error) {
	r := &registration{server: s, binding: b, request: registrationOf(request), hosting: request.GetHostSession() != nil, out: out}
	head, err := decodeHead(r.request.GetHead())
	if err != nil || len(r.request.GetSession()) != len(identity.Session{}) {
		return nil, errBadRequest
	}
	r.holder, r.stated, r.head = len(r.request.Head) > 0, head, head
	return r, r.findSession()
}

// registerByStream has a goroutine for as long as the stream lasts, so a slow node holds up nobody.
func (s *Server) registerByStream(ctx context.Context, b *binding, x exchange, request *pb.RendezvousRequest) error {
	r, err := s.newRegistration(b, request, x)
	if err != nil {
		return err
	}
	pt, err := r.admit(ctx, func(ctx context.Context, member bool) error { return r.upload(ctx, x, member) })
	if err == nil {
		err = r.feed(x, pt)
	}
	return r.end(err)
}

// end tells a node that is turned away what it may still know, and returns the error to refuse it with.
func (r *registration) end(err error) error {
	s := r.server
	if r.tooOldFor(s.rosterOf(r.session)) {
		return r.turnAway(err)
	}
	if errors.Is(err, ErrRemoved) {
		s.mu.RLock()
		removal := r.session.removalOf(r.binding.node.id)
		s.mu.RUnlock()
		return errors.Join(r.tell(removal), err)
	}
	return err
}

func (r *registration) findSession() (err error) {
	s, id, node := r.server, identity.Session(r.request.Session), r.binding.node
	if r.hosting && (!r.holder || identity.SessionOf(node.id) != id) {
		return errBadRequest
	}
	granted := s.granted(id, r.request.Grant)

	s.mu.Lock()
	defer s.mu.Unlock()
	r.binding.extend(registerGrace)
	if first, _ := node.running(); first != r.binding {
		return errCloned
	}
	switch r.session = s.sessions[id]; {
	case r.holder && granted:
		r.session, err = s.openSession(id)
		return err
	case r.holder && (r.hosting || r.session == nil || !r.session.roster.has(node.id)):
		return errWrongToken
	case r.session == nil || r.session.roster == nil:
		return errUnknownSession
	}
	return nil
}

func (r *registration) admit(ctx context.Context, fetch fetch) (*participant, error) {
	if r.holder && !r.tooOldFor(r.server.rosterOf(r.session)) {
		if err := r.reconcile(ctx, fetch); err != nil {
			return nil, err
		}
	}
	return r.enter()
}

// reconcile gives each side what only the other has. The node is told first,
// because its upload may replace the very entries that it lacks.
func (r *registration) reconcile(ctx context.Context, fetch fetch) error {
	id, before := r.binding.node.id, r.server.rosterOf(r.session)
	// A member that a thief has removed may be the one that brings the recovery.
	if before != nil && before.Removed(id) && (before.Level() == roster.Level1 || !r.ahead(before)) {
		return ErrRemoved
	}
	if before.has(id) {
		if err := r.tell(before); err != nil {
			return err
		}
	}
	if !r.ahead(before) {
		return nil
	}
	err := fetch(ctx, before.has(id))
	if errors.Is(err, errBadRoster) && before != nil && (before.has(id) || before.Removed(id)) {
		return nil // on a fork, or with a damaged copy, it is what it was
	}
	return err
}

func (r *registration) ahead(of *cachedRoster) bool { return of == nil || !of.Head().Covers(r.stated) }

// awaitTurn lets one node of a session upload at a time, so that the rest find
// that they need not. The turn passes on early from a slow one, and else when
// the result is called.
func (r *registration) awaitTurn(ctx context.Context, member bool) (func(), error) {
	select {
	case r.session.turn <- struct{}{}:
	case <-time.After(registerGrace / 2):
		return nil, errBusy
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	pass := sync.OnceFunc(func() { <-r.session.turn })
	timer := time.AfterFunc(uploadTurn, pass)
	done := func() {
		timer.Stop()
		pass()
	}
	if member || !r.ahead(r.server.rosterOf(r.session)) {
		return done, nil
	}
	select {
	case r.server.uploads <- struct{}{}:
		return func() { <-r.server.uploads; done() }, nil
	default:
		done()
		return nil, errBusy
	}
}

func (r *registration) askFor(before *cachedRoster) error {
	wanted := new(pb.RosterWanted)
	if before != nil {
		wanted.Since = encodeHead(before.Roster)
	}
	return writeMessage(r.out, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Wanted{Wanted: wanted}})
}

// upload asks the node, in its turn, for what the server still lacks.
func (r *registration) upload(ctx context.Context, x exchange, member bool) error {
	if !r.hosting {
		done, err := r.awaitTurn(ctx, member)
		if err != nil {
			return err
		}
		defer done()
	}
	s, before := r.server, r.server.rosterOf(r.session)
	if !r.ahead(before) {
		return nil
	}
	_ = x.SetDeadline(time.Now().Add(requestTimeout))
	defer func() { _ = x.SetDeadline(time.Time{}) }()
	if err := r.askFor(before); err != nil {
		return err
	}
	var parcel pb.RosterParcel
	if err := readMessage(x, &parcel, maxRequest); err != nil {
		return err
	}
	if parcel.Size > maxUpdate {
		return errFull
	}
	s.mu.Lock()
	r.binding.extend(uploadTimeout)
	s.mu.Unlock()
	_ = x.SetDeadline(time.Now().Add(uploadTimeout))
	update, err := readSized(x, parcel.Size, maxUpdate)
	if err != nil {
		return err
	}
	return r.merge(update)
}

func (r *registration) merge(update roster.Update) error {
	if len(update) == 0 {
		return nil
	}
	s, session, id := r.server, r.session, r.binding.node.id
	err := s.merge(session, update)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := session.roster; {
	case err == nil && e.Head().Covers(r.stated):
		r.head = r.stated
	case errors.Is(err, roster.ErrDiverged) && e.Role(id) == roster.RoleFull:
		r.head = roster.Head{} // a copy of its disk has signed too, and it must merge that
	case errors.Is(err, roster.ErrDiverged) && e.has(id):
		session.fork = &fork{r.stated, update}
		for _, admin := range session.onlineAdmins() {
			admin.notify()
		}
	}
	return err
}

// enter admits the node, or renews its place.
func (r *registration) enter() (*participant, error) {
	s, b := r.server, r.binding
	inviteKey, passErr := identity.ID{}, error(errNotMember)
	if !r.holder {
		inviteKey, passErr = invite.CheckPass(r.request.Pass, b.node.id, r.session.id)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if first, _ := b.node.running(); first != b {
		return nil, errCloned
	}
	if s.sessions[r.session.id] != r.session || r.session.roster == nil {
		return nil, errUnknownSession
	}
	v, err := r.standing(inviteKey, passErr == nil)
	if err != nil {
		return nil, err
	}
	pt := r.session.participantFor(b, v)
	if pt.member() {
		s.bindings.settle(b)
	}
	pt.level, pt.private = r.level(), decodeAddrs(r.request.Private)
	return pt, nil
}

// standing returns nil for a member, and else the visit that the node may make.
// The caller holds Server.mu.
func (r *registration) standing(inviteKey identity.ID, passed bool) (*visit, error) {
	e, b := r.session.roster, r.binding
	member := e.has(b.node.id)
	invited := e.HonoursPass(inviteKey)
	switch {
	case !member && e.Removed(b.node.id):
		return nil, ErrRemoved
	case r.tooOldFor(e) && (member || r.holder || !r.session.founderAdmits()):
		return nil, errTooOld
	case member && r.holder:
		return nil, nil
	case r.holder:
		return nil, errNotMember
	case !member && (!passed || !invited):
		return nil, ErrUnknownInvite
	case !r.session.mayVisit(inviteKey):
		return nil, ErrHostOffline
	case member: // it crashed between being admitted and storing the roster
		return nil, nil
	case b.participant == nil && !r.session.roomToVisit(inviteKey):
		return nil, errBusy
	}
	return &visit{invite: inviteKey, bytes: visitorPace.limiter()}, nil
}
