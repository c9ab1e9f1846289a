package node

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/invite"
	"tunneld/internal/pb"
	"tunneld/internal/roster"
	"tunneld/mux"
)

// Invite has the host issue an invite. A server may hear of it a moment after
// Invite returns, and a joiner waits for that.
func (n *Node) Invite(_ context.Context, req api.InviteRequest) (api.Invite, error) {
	if err := MustHost(n.ledger.current(), n.self, "invite"); err != nil {
		return api.Invite{}, err
	}
	if err := n.advertiser.refresh(); err != nil {
		return api.Invite{}, err
	}
	var issued api.Invite
	err := n.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		inv, now := invite.New(n.self, r.Servers(), r.HostAddrs()), time.Now()
		r, err := r.AddInvite(n.key, roster.Invite{
			Key: inv.Key(), Uses: req.Uses, Expires: now.Add(req.TTL), Name: req.Name, Tags: req.Tags, Ephemeral: req.Ephemeral,
		}, now)
		if err != nil {
			return nil, err
		}
		listed, _ := r.Invite(inv.Key())
		issued = api.Invite{Text: inv.String(), ID: listed.ID(), Uses: listed.Uses, Expires: listed.Expires}
		issued.Reach, issued.LANOnly = n.advertiser.reach(r)
		return r, nil
	})
	if err != nil {
		return api.Invite{}, err
	}
	return issued, nil
}

// admissions is the host's side of join streams.
type admissions struct {
	*core
	joining sync.Map // of identity.ID: a visitor gets one stream at a time
}

func (a *admissions) serve(stream *mux.Stream) {
	peer := stream.Peer()
	if _, busy := a.joining.LoadOrStore(peer, nil); busy {
		stream.Abort(mux.CodeDenied, "this machine is joining already")
		return
	}
	defer a.joining.Delete(peer)
	if err := a.interview(newJoinStream(stream, maxPetition)); err != nil {
		a.Log.Debug("a join was cut short", "peer", peer.Short(), "err", err)
	}
}

func (a *admissions) interview(s joinStream) error {
	r := a.ledger.current()
	terms := &pb.JoinTerms{Ranges: []string{r.Range4().String(), r.Range6().String()}}
	if err := s.send(&pb.JoinStep{Step: &pb.JoinStep_Terms{Terms: terms}}); err != nil {
		return err
	}
	step, err := s.next()
	if err != nil {
		return err
	}
	if err := a.admit(s, step.GetRequest()); err != nil {
		a.Log.Info("refused a join", "peer", s.Peer().Short(), "err", err)
		return s.send(&pb.JoinStep{Step: &pb.JoinStep_Refusal{Refusal: refusalOf(err)}})
	}
	welcome := &pb.JoinWelcome{Roster: a.ledger.current().Since(roster.Head{})}
	return s.send(&pb.JoinStep{Step: &pb.JoinStep_Welcome{Welcome: welcome}})
}

// admit returns once the new member is on disk.
func (a *admissions) admit(s joinStream, petition *pb.JoinPetition) error {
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
	return a.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
		r, _, err := r.Admit(a.key, s.Peer(), petition.GetName(), inviteKey, time.Now())
		return r, err
	})
}
