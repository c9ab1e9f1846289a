package join

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// A Desk is an admin's end of join streams.
type Desk struct {
	Roster ledger.View
	// Admit returns once the joiner, who holds the invite, is a member on disk.
	Admit func(roster.Joiner) error
	// Examiner takes over from Admit where an invite is not enough.
	Examiner Examiner
	Log      *slog.Logger

	joining sync.Map // of identity.ID: a visitor gets one stream at a time
}

// Serve answers one stream.
func (d *Desk) Serve(stream *mux.Stream) {
	peer := stream.Peer()
	if _, busy := d.joining.LoadOrStore(peer, nil); busy {
		stream.Abort(mux.CodeDenied, "this machine is joining already")
		return
	}
	defer d.joining.Delete(peer)
	if err := d.interview(newJoinStream(stream, maxPetition)); err != nil {
		d.Log.Debug("a join was cut short", "peer", peer.Short(), "err", err)
	}
}

func (d *Desk) interview(s joinStream) error {
	r := d.Roster.Current()
	terms := &pb.JoinTerms{Ranges: []string{r.Range4().String(), r.Range6().String()}, Position: r.Position(d.Roster.Self())}
	if err := s.send(&pb.JoinStep{Step: &pb.JoinStep_Terms{Terms: terms}}); err != nil {
		return err
	}
	step, err := s.next()
	if err != nil {
		return err
	}
	var known roster.Head
	if petition := step.GetRequest(); petition.GetRenew() {
		known, err = d.renew(s, petition)
	} else {
		err = d.admit(s, petition, terms.Position)
	}
	if prompt, ok := errors.AsType[*Prompt](err); ok {
		return s.send(&pb.JoinStep{Step: &pb.JoinStep_Prompt{Prompt: prompt.encode()}})
	}
	if s.Context().Err() != nil {
		return err
	}
	if err != nil {
		d.Log.Info("refused a join", "peer", s.Peer().Short(), "err", err)
		return s.send(&pb.JoinStep{Step: &pb.JoinStep_Refusal{Refusal: refusalOf(err)}})
	}
	welcome := &pb.JoinWelcome{Roster: d.Roster.Current().Since(known)}
	return s.send(&pb.JoinStep{Step: &pb.JoinStep_Welcome{Welcome: welcome}})
}

// renew returns the head of the member's roster.
func (d *Desk) renew(s joinStream, petition *pb.JoinPetition) (roster.Head, error) {
	head, err := roster.ParseHead(petition.GetHead())
	if err != nil {
		return head, err
	}
	if m, _ := d.Roster.Current().Member(s.Peer()); m.Person.Subject == "" {
		return head, Unable("the admin that answered knows of no sign-in by this machine")
	}
	shown, err := s.challenge(new(pb.JoinChallenge))
	if err != nil {
		return head, err
	}
	return head, d.Examiner.Renew(s.Context(), s.Peer(), *shown.SignIn)
}

func (d *Desk) admit(s joinStream, petition *pb.JoinPetition, position uint64) error {
	inviteKey, err := identity.IDFromBytes(petition.GetInvite())
	if err != nil {
		return invite.ErrUnproven
	}
	exporter, err := s.Exporter(joinExporter)
	if err != nil {
		return err
	}
	if err := invite.CheckProof(inviteKey, exporter[:], petition.GetProof()); err != nil {
		return err
	}
	software := roster.DecodeSoftware(petition.GetSoftware())
	r := d.Roster.Current()
	if max(software.Level, roster.Level1) < r.Level() { // it rose since the stream was opened
		return transport.TooOld(r, s.Peer())
	}
	j := roster.Joiner{
		ID: s.Peer(), Name: petition.GetName(), Invite: inviteKey, Software: software,
		Voucher: petition.GetVoucher(), Position: position,
	}
	switch inv, known := r.Invite(inviteKey); {
	case !known, r.Has(j.ID), r.Removed(j.ID), inv.Check(time.Now()) != nil: // no credentials would change the answer
	case petition.GetHasToken() && inv.Trust == nil:
		return errNoTokenWanted
	case inv.SignIn, inv.Trust != nil:
		shown, err := s.challenge(&pb.JoinChallenge{Token: inv.Trust != nil, Acts: r.AdminProof()})
		if err != nil {
			return err
		}
		return d.Examiner.Admit(s.Context(), j, shown)
	}
	return d.Admit(j)
}
