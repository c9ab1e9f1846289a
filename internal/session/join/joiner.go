// Package join has both ends of the streams by which a machine enters and leaves
// a session.
package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
	"tunneld/rendezvous"
)

// directGrace is how long the host's own addresses are still tried after every
// server has refused.
const directGrace = time.Second

var errClash = errors.New("so the invite was not spent; renumber that network, or host the session with another --range")

// A Joiner gets a node its first roster.
type Joiner struct {
	Roster      *ledger.Ledger
	Transport   *transport.Transport
	Invite      invite.Invite
	Credentials Credentials
	Name        string
	Software    roster.Software
	// Local lists what the session's ranges must stay clear of.
	Local []netip.Prefix
}

// Join returns an admin that has admitted the node, once the ledger has the roster.
// While a sign-in is not finished, the error is a *[Prompt].
func (j Joiner) Join(ctx context.Context) (admin identity.ID, err error) {
	j.Transport.Accept(true)
	search, stop := context.WithCancel(ctx)
	defer stop()
	answered, unreached := j.findAdmins(search)
	for admin = range answered {
		step := j.Credentials.SignIn
		if step.begun() && admin != step.Admin {
			continue
		}
		switch err = visitDesk(ctx, j.Transport.Mux, admin, j.petition); {
		case err == nil:
			j.Transport.Socket.SetPass(nil)
			return admin, nil
		case len(j.Invite.Pins) == 0 && len(j.named()) <= 1, step.begun(), isFinal(err):
			return admin, step.survive(err)
		}
	}
	return admin, cmp.Or(ctx.Err(), err, j.whyUnreached(*unreached))
}

// isFinal reports whether no other admin would say otherwise.
func isFinal(err error) bool {
	_, prompted := errors.AsType[*Prompt](err)
	reason := refusalOf(err).GetReason()
	return reason != pb.JoinRefusal_OTHER && reason != pb.JoinRefusal_UNABLE ||
		prompted || errors.Is(err, errClash) || errors.Is(err, ErrSignInNeeded) || errors.Is(err, ErrTokenNeeded)
}

// findAdmins tries the host's own addresses and the servers at once, and yields each
// admin as it answers. Once it is done, the error says why no server took the node.
func (j Joiner) findAdmins(search context.Context) (<-chan identity.ID, *error) {
	ctx, cancel := context.WithTimeout(search, servers.ReachTimeout)
	j.Transport.Book.Greet(j.Invite.Host, j.Invite.HostAddrs)
	j.Transport.Servers.Use(j.Invite.Servers)

	var (
		calls     sync.WaitGroup
		called    sync.Map
		dialled   sync.Once
		serverErr error
	)
	answered := make(chan identity.ID, 1+roster.MaxServers*roster.MaxAdmins)
	call := func(admin identity.ID) {
		j.Transport.Socket.Greet(admin) // the relay may just have opened
		if _, again := called.LoadOrStore(admin, nil); again {
			return
		}
		calls.Go(func() {
			context.AfterFunc(search, j.Transport.Socket.Hold(admin))
			if _, err := j.Transport.Socket.Ping(ctx, admin); err == nil {
				answered <- admin
			}
		})
	}
	call(j.Invite.Host)
	for _, server := range j.Transport.Servers.All() {
		calls.Go(func() {
			if server.Ready(ctx) != nil {
				return
			}
			for _, admin := range append([]identity.ID{j.Invite.Host}, server.Admins()...) {
				call(admin)
			}
			dialled.Do(func() { j.Transport.Mux.Dial(j.likeliest(server.Admins())) })
		})
	}
	calls.Go(func() {
		if serverErr = j.Transport.Servers.Ready(ctx); serverErr != nil && task.Sleep(ctx, directGrace) {
			cancel()
		}
	})
	go func() {
		defer close(answered)
		defer cancel()
		calls.Wait()
	}()
	return answered, &serverErr
}

// likeliest returns the admin whose link is worth beginning before it has answered.
func (j Joiner) likeliest(online []identity.ID) identity.ID {
	switch step := j.Credentials.SignIn; {
	case step.begun():
		return step.Admin
	case len(online) == 0 || slices.Contains(online, j.Invite.Host):
		return j.Invite.Host
	}
	return online[0]
}

// named returns the admins that the servers have named.
func (j Joiner) named() (admins []identity.ID) {
	for _, server := range j.Transport.Servers.All() {
		admins = append(admins, server.Admins()...)
	}
	slices.SortFunc(admins, identity.ID.Compare)
	return slices.Compact(admins)
}

func (j Joiner) whyUnreached(serverErr error) error {
	_, refused := errors.AsType[rendezvous.Refusal](serverErr)
	switch {
	case len(j.Invite.Servers) == 0:
		return fmt.Errorf("the host does not answer at %s; it may be offline, a firewall may block that UDP port, or it no longer knows this invite",
			strings.Join(j.Invite.HostAddrs, ", "))
	case errors.Is(serverErr, rendezvous.ErrUnknownInvite):
		return roster.ErrInviteUnknown
	case refused:
		return serverErr
	case serverErr != nil && len(j.Invite.HostAddrs) > 0:
		return fmt.Errorf("the host does not answer and may be offline, and this machine %w", serverErr)
	case serverErr != nil:
		return serverErr
	}
	return errors.New("the rendezvous answers but the host does not, and seems to be offline, as does any other admin; run `tunneld up` there, then try again")
}

// petition runs the joiner's side of a join stream, and puts the roster in the
// ledger.
func (j Joiner) petition(s joinStream, terms *pb.JoinTerms) error {
	if err := j.checkTerms(terms); err != nil {
		return err
	}
	exporter, err := s.Exporter(joinExporter)
	if err != nil {
		return interrupted(err)
	}
	key := j.Invite.Key()
	request := &pb.JoinPetition{
		Invite: key[:], Proof: j.Invite.Prove(exporter[:]), Name: j.Name, HasToken: j.Credentials.Token != "",
		Voucher: j.Invite.Vouch(j.Roster.Self(), s.Peer(), terms.GetPosition()), Software: j.Software.Encode(),
	}
	step, err := s.ask(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: request}})
	if challenge := step.GetChallenge(); challenge != nil {
		// A stranger could spend the token, or have the person sign its own machine in.
		if err := roster.CheckAdminProof(challenge.GetActs(), j.Invite.Session(), j.Invite.Pins, s.Peer()); err != nil {
			return fmt.Errorf("the machine that answered did not show that it is an admin (%w); try again when another admin is on", err)
		}
		step, err = s.meet(challenge, j.Credentials)
	}
	if err != nil {
		return err
	}
	return j.Roster.Change(func(*roster.Roster) (*roster.Roster, error) {
		r, err := roster.Open(j.Invite.Session(), step.GetWelcome().GetRoster())
		if err != nil {
			return nil, fmt.Errorf("the admin's roster cannot be read: %w", err)
		}
		if !r.HasPins(j.Invite.Pins) {
			return nil, errors.New("the admin that answered has a roster from before this invite's, or one that an admin has forked; try again when another admin is on")
		}
		if !r.Has(j.Roster.Self()) {
			return nil, errors.New("the admin sent a roster without this machine in it; try again")
		}
		return r, nil
	})
}

func (j Joiner) checkTerms(terms *pb.JoinTerms) error {
	for _, text := range terms.GetRanges() {
		theirs, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("the admin named %.80q as its range; bring both machines to the same version of tunneld", text)
		}
		if network, clashes := roster.Clash(theirs, j.Local); clashes {
			return fmt.Errorf("the session's range %s clashes with this machine's network %s, %w", theirs, network, errClash)
		}
	}
	return nil
}
