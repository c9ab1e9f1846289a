package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/invite"
	"tunneld/internal/pb"
	"tunneld/internal/roster"
	"tunneld/mux"
	"tunneld/rendezvous"
)

// directGrace is how long the host's own addresses are still tried after every
// server has refused.
const directGrace = time.Second

// Join has the invite's host admit this machine, and returns once the interface
// works. After an error the store holds no membership, and the same invite may
// be tried again even if the host had admitted the machine.
func Join(ctx context.Context, cfg Config, inv invite.Invite, name string) (_ *Node, err error) {
	key, err := cfg.Store.JoinKey(identity.SessionOf(inv.Host))
	if err != nil {
		return nil, err
	}
	n := newNode(cfg, key, inv.Host)
	defer n.closeIf(&err)
	if err := n.listen(inv.Pass(n.self)); err != nil {
		return nil, err
	}
	n.transport.gate.open.Store(true)
	defer n.transport.socket.Hold(n.host)()

	j := joiner{n.core, n.transport, n.servers, inv}
	if err := j.reachHost(ctx); err != nil {
		return nil, err
	}
	if err := j.petition(ctx, name); err != nil {
		return nil, err
	}
	n.transport.socket.SetPass(nil)
	if err := n.assemble(); err != nil {
		return nil, err
	}
	if err := n.ledger.commit(key); err != nil {
		return nil, err
	}
	n.transport.book.note(n.host)
	return n, nil
}

// A joiner gets a node its first roster.
type joiner struct {
	*core
	transport *transport
	servers   *servers
	invite    invite.Invite
}

// reachHost tries the servers and the host's own addresses at once, and returns
// as soon as the host answers by any of them.
func (j joiner) reachHost(parent context.Context) error {
	ctx, cancel := context.WithTimeout(parent, reachTimeout)
	defer cancel()
	j.transport.book.greet(j.host, j.invite.HostAddrs)
	j.servers.use(j.invite.Servers)

	registered := make(chan error, 1)
	go func() {
		err := j.servers.ready(ctx)
		if err == nil {
			j.transport.socket.Greet(j.host) // the relay has just opened
		} else if pause(ctx, directGrace) {
			cancel()
		}
		registered <- err
	}()
	_, err := j.transport.socket.Ping(ctx, j.host)
	cancel()
	serverErr := <-registered
	if err == nil || parent.Err() != nil {
		return parent.Err()
	}
	return j.whyUnreached(serverErr)
}

func (j joiner) whyUnreached(serverErr error) error {
	_, refused := errors.AsType[rendezvous.Refusal](serverErr)
	switch {
	case len(j.invite.Servers) == 0:
		return fmt.Errorf("the host does not answer at %s; it may be offline, a firewall may block that UDP port, or it no longer knows this invite",
			strings.Join(j.invite.HostAddrs, ", "))
	case errors.Is(serverErr, rendezvous.ErrUnknownInvite):
		return roster.ErrInviteUnknown
	case refused:
		return serverErr
	case serverErr != nil && len(j.invite.HostAddrs) > 0:
		return fmt.Errorf("the host does not answer and may be offline, and this machine %w", serverErr)
	case serverErr != nil:
		return serverErr
	}
	return errors.New("the rendezvous answers but the host does not, and seems to be offline; run `tunneld up` there, then try again")
}

// petition runs the joiner's side of a join stream, and puts the roster in the
// ledger.
func (j joiner) petition(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	stream, err := j.transport.mux.Open(ctx, j.host, joinHeader)
	if err != nil {
		return interrupted(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Abort(mux.CodeClosed, "") })()
	s := newJoinStream(stream, maxWelcome)

	step, err := s.answer()
	if err != nil {
		return err
	}
	if err := j.checkTerms(step.GetTerms()); err != nil {
		return err
	}
	exporter, err := s.Exporter(joinExporter)
	if err != nil {
		return interrupted(err)
	}
	key := j.invite.Key()
	request := &pb.JoinPetition{Invite: key[:], Proof: j.invite.Prove(exporter[:]), Name: name}
	if err := s.send(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: request}}); err != nil {
		return interrupted(err)
	}
	if step, err = s.answer(); err != nil {
		return err
	}
	return j.ledger.change(func(*roster.Roster) (*roster.Roster, error) {
		r, err := roster.Open(j.session, step.GetWelcome().GetRoster())
		if err != nil {
			return nil, fmt.Errorf("the host's roster cannot be read: %w", err)
		}
		if !isMember(r, j.self) {
			return nil, errors.New("the host sent a roster without this machine in it; try again")
		}
		return r, nil
	})
}

// answer returns the host's next step, or its refusal as an error.
func (s joinStream) answer() (*pb.JoinStep, error) {
	step, err := s.next()
	if err != nil {
		return nil, interrupted(err)
	}
	if refusal := step.GetRefusal(); refusal != nil {
		return nil, refusalError(refusal)
	}
	return step, nil
}

func interrupted(err error) error {
	return fmt.Errorf("the join was cut short (%w); try again with the same invite", err)
}

func (j joiner) checkTerms(terms *pb.JoinTerms) error {
	local, err := j.localNetworks()
	if err != nil {
		return err
	}
	for _, text := range terms.GetRanges() {
		theirs, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("the host named %.80q as its range; bring both machines to the same version of tunneld", text)
		}
		if i := slices.IndexFunc(local, theirs.Overlaps); i >= 0 {
			return fmt.Errorf("the session's range %s clashes with this machine's network %s, so the invite was not spent; "+
				"renumber that network, or host the session with another --range", theirs, local[i])
		}
	}
	return nil
}
