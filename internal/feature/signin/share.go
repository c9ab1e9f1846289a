package signin

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	maxServed     = 2 // streams of one admin
	maxHello      = 1 << 10
	grantsAtOnce  = 128
	maxSecrets    = (grantsAtOnce + 1) * 2 * maxSecret
	shareTimeout  = 30 * time.Second
	colleagueLife = roundEvery * 3 / 2 // after which a silent admin is taken to be off
)

var (
	secretsHeader = mux.Header{Kind: mux.Duplex, Method: "secrets", Version: 1}

	errNotShared = errors.New("only the admins of a session with a provider share secrets")
	errMalformed = errors.New("the secrets are malformed")
)

// A colleague is another admin, as of its last hello.
type colleague struct {
	met                   time.Time
	ready, able, checking bool
	run, heard            uint64 // this admin has every change of that run, up to heard
}

func (s *Service) shares(peer identity.ID) bool {
	d := s.duty(s.Roster.Current())
	return d != nil && slices.Contains(d.others, peer)
}

// able reports whether the provider answers this admin. The caller holds s.mu.
func (s *Service) able() bool { return s.contact.provider != nil && s.passFailure() == nil }

// passFailure lapses, so that an admin which has given way gets another try. The caller holds s.mu.
func (s *Service) passFailure() error {
	if time.Since(s.lastPass.when) > checkEvery {
		return nil
	}
	return s.lastPass.err
}

// takeTurn reports whether this admin is to make the checks. Two that used one refresh
// token would spoil it, so that falls to the lowest key among those that are able.
func (s *Service) takeTurn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, c := range s.colleagues {
		ahead := c.able && !s.able() || c.able == s.able() && id.Compare(s.Roster.Self()) < 0
		if time.Since(c.met) < colleagueLife && (c.checking || c.ready && ahead) {
			s.checkAll = false
			return false
		}
	}
	s.checking = true
	return true
}

func (s *Service) endTurn(failure error) {
	if failure != nil {
		s.Log.Warn("cannot check every sign-in", "err", failure)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checking, s.lastPass = false, outcome{failure, time.Now()}
}

// share trades secrets with admins, and returns those that answered.
func (s *Service) share(ctx context.Context, admins []identity.ID) (reached []identity.ID) {
	var (
		asking sync.WaitGroup
		errs   = make([]error, len(admins))
	)
	for i, admin := range admins {
		asking.Go(func() { errs[i] = s.call(ctx, admin) })
	}
	asking.Wait()
	for i, admin := range admins {
		if errs[i] == nil {
			reached = append(reached, admin)
		} else {
			s.Log.Debug("cannot share secrets", "peer", admin.Short(), "err", errs[i])
		}
	}
	return reached
}

func (s *Service) call(ctx context.Context, admin identity.ID) error {
	ctx, cancel := context.WithTimeout(ctx, shareTimeout)
	defer cancel()
	if _, err := s.Control.Connect(ctx, admin); err != nil {
		return err
	}
	stream, err := s.Mux.Open(ctx, admin, secretsHeader)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Abort(mux.CodeClosed, "") })()
	t := &trade{Service: s, stream: stream}
	if err := inOrder(t.greet, t.hear, t.take, t.give); err != nil {
		return err
	}
	return stream.Finish()
}

func (s *Service) serveSecrets(stream *mux.Stream) {
	if !s.serving.Take(stream.Peer(), maxServed) {
		stream.Abort(mux.CodeFailed, "secrets are already being shared")
		return
	}
	defer s.serving.Give(stream.Peer())
	_ = stream.SetDeadline(time.Now().Add(shareTimeout)) // fails only on a dead stream
	t := &trade{Service: s, stream: stream}
	if err := inOrder(t.hear, t.greet, t.give, t.take); err != nil {
		stream.Abort(mux.CodeDenied, err.Error())
	}
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// A trade is one end of a secrets stream.
type trade struct {
	*Service
	stream *mux.Stream
	theirs pb.SecretsHello
}

func (t *trade) greet() error {
	t.mu.Lock()
	c := t.colleagues[t.stream.Peer()]
	hello := &pb.SecretsHello{
		Run: t.secrets.run, HeardRun: c.run, Heard: c.heard, Ready: t.contact.provider != nil, Able: t.able(), Checking: t.checking,
	}
	t.mu.Unlock()
	return t.send(hello)
}

func (t *trade) hear() error {
	if err := t.receive(maxHello, &t.theirs); err != nil {
		return err
	}
	t.note(func(c *colleague) {
		c.met, c.ready, c.able, c.checking = time.Now(), t.theirs.GetReady(), t.theirs.GetAble(), t.theirs.GetChecking()
	})
	return nil
}

func (t *trade) note(change func(*colleague)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.colleagues[t.stream.Peer()]
	change(&c)
	t.colleagues[t.stream.Peer()] = c
}

func (t *trade) give() error {
	m := &pb.Secrets{More: true}
	if t.theirs.GetHeardRun() == t.secrets.run {
		m.Change = t.theirs.GetHeard()
	}
	for m.More {
		m = encodeSecrets(t.secrets.since(m.Change, grantsAtOnce))
		if err := t.send(m); err != nil {
			return err
		}
	}
	return nil
}

func (t *trade) take() error {
	defer t.secrets.save() //nolint:errcheck // the round tries again, and status tells
	for m := (&pb.Secrets{More: true}); m.GetMore(); {
		if err := t.receive(maxSecrets, m); err != nil {
			return err
		}
		secrets, err := decodeSecrets(m)
		if err != nil {
			return err
		}
		if t.secrets.merge(secrets) {
			t.due.Notify()
		}
		t.note(func(c *colleague) { c.run, c.heard = t.theirs.GetRun(), m.GetChange() })
	}
	// The admin that used a token last has its successor.
	t.secrets.confirm(func(g store.Grant) bool { return g.By == t.stream.Peer() })
	return nil
}

// send, like receive, asks each time whether the other end is still an admin.
func (t *trade) send(m proto.Message) error {
	if !t.shares(t.stream.Peer()) {
		return errNotShared
	}
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return t.stream.Send(data)
}

func (t *trade) receive(limit uint32, m proto.Message) error {
	data, err := t.stream.NextWithin(limit)
	if err != nil {
		return err
	}
	if !t.shares(t.stream.Peer()) {
		return errNotShared
	}
	return proto.Unmarshal(data, m)
}
