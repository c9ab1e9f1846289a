package rendezvous

import (
	"context"
	"errors"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A registration is the server's side of one HostSession or JoinSession. It
// evens out the two rosters, admits the node, and then feeds it each update. Each
// has its own goroutine, so a slow node holds up nobody.
type registration struct {
	exchange
	server  *Server
	binding *binding
	request *pb.Registration
	session *session
	// holder is whether the node has a roster, stated the head that it gave, and
	// sent the head that it will have once it has read the stream.
	holder       bool
	stated, sent roster.Head
	sentFork     *fork
}

func (s *Server) register(ctx context.Context, b *binding, x exchange, request *pb.Registration, hosting bool) error {
	head, err := decodeHead(request.GetHead())
	if err != nil || len(request.GetSession()) != len(identity.Session{}) {
		return errBadRequest
	}
	r := &registration{exchange: x, server: s, binding: b, request: request, holder: len(request.Head) > 0, stated: head, sent: head}
	if err := r.findSession(hosting); err != nil {
		return err
	}
	err = r.run(ctx, hosting)
	if r.tooOldFor(s.rosterOf(r.session)) {
		return r.turnAway(err)
	}
	if errors.Is(err, ErrRemoved) {
		s.mu.RLock()
		removal := r.session.removalOf(b.node.id)
		s.mu.RUnlock()
		return errors.Join(r.tell(removal), err)
	}
	return err
}

func (r *registration) findSession(hosting bool) (err error) {
	s, id, node := r.server, identity.Session(r.request.Session), r.binding.node
	if hosting && (!r.holder || identity.SessionOf(node.id) != id) {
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
	case r.holder && (hosting || r.session == nil || !r.session.roster.has(node.id)):
		return errWrongToken
	case r.session == nil || r.session.roster == nil:
		return errUnknownSession
	}
	return nil
}

func (r *registration) run(ctx context.Context, hosting bool) error {
	if r.holder && !r.tooOldFor(r.server.rosterOf(r.session)) {
		if err := r.reconcile(ctx, hosting); err != nil {
			return err
		}
	}
	pt, wake, err := r.enter()
	if err != nil {
		return err
	}
	return r.feed(pt, wake)
}

// reconcile gives each side what only the other has. The node is told first,
// because its upload may replace the very entries that it lacks.
func (r *registration) reconcile(ctx context.Context, hosting bool) error {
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
	if !hosting {
		done, err := r.awaitTurn(ctx, before.has(id))
		if err != nil {
			return err
		}
		defer done()
	}
	err := r.upload()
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

// upload asks the node for what the server still lacks.
func (r *registration) upload() error {
	s, wanted := r.server, new(pb.RosterWanted)
	before := s.rosterOf(r.session)
	if !r.ahead(before) {
		return nil
	}
	if before != nil {
		wanted.Since = encodeHead(before.Roster)
	}
	_ = r.SetDeadline(time.Now().Add(requestTimeout))
	defer func() { _ = r.SetDeadline(time.Time{}) }()
	if err := r.send(&pb.RendezvousReply{Kind: &pb.RendezvousReply_Wanted{Wanted: wanted}}); err != nil {
		return err
	}
	var parcel pb.RosterParcel
	if err := readMessage(r, &parcel, maxRequest); err != nil {
		return err
	}
	if parcel.Size > maxUpdate {
		return errFull
	}
	s.mu.Lock()
	r.binding.extend(uploadTimeout)
	s.mu.Unlock()
	_ = r.SetDeadline(time.Now().Add(uploadTimeout))
	update, err := readSized(r, parcel.Size, maxUpdate)
	if err != nil || len(update) == 0 {
		return err
	}
	return r.merge(update)
}

func (r *registration) merge(update roster.Update) error {
	s, session, id := r.server, r.session, r.binding.node.id
	err := s.merge(session, update)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := session.roster; {
	case err == nil && e.Head().Covers(r.stated):
		r.sent = r.stated
	case errors.Is(err, roster.ErrDiverged) && e.Role(id) == roster.RoleFull:
		r.sent = roster.Head{} // a copy of its disk has signed too, and it must merge that
	case errors.Is(err, roster.ErrDiverged) && e.has(id):
		session.fork = &fork{r.stated, update}
		for _, admin := range session.onlineAdmins() {
			admin.wake.Notify()
		}
	}
	return err
}

// enter admits the node, or renews its place and takes over from its last feed.
func (r *registration) enter() (*participant, task.Signal, error) {
	s, b := r.server, r.binding
	inviteKey, passErr := identity.ID{}, error(errNotMember)
	if !r.holder {
		inviteKey, passErr = invite.CheckPass(r.request.Pass, b.node.id, r.session.id)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if first, _ := b.node.running(); first != b {
		return nil, nil, errCloned
	}
	if s.sessions[r.session.id] != r.session || r.session.roster == nil {
		return nil, nil, errUnknownSession
	}
	v, err := r.standing(inviteKey, passErr == nil)
	if err != nil {
		return nil, nil, err
	}
	pt := r.session.participantFor(b, v)
	if pt.member() {
		s.bindings.settle(b)
	}
	if pt.wake != nil {
		close(pt.wake)
	}
	pt.level, pt.private, pt.wake = r.level(), decodeAddrs(r.request.Private), task.NewSignal()
	return pt, pt.wake, nil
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
