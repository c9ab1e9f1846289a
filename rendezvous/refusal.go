package rendezvous

import (
	"fmt"

	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A Refusal is a server's "no". Only its number crosses the wire, so a server
// cannot choose the words that a user reads. Nothing vouches for its truth.
type Refusal int32

// The refusals that this version knows.
const (
	ErrUnknownInvite = Refusal(pb.RendezvousRefusal_UNKNOWN_INVITE)
	ErrHostOffline   = Refusal(pb.RendezvousRefusal_HOST_OFFLINE)
	ErrRemoved       = Refusal(pb.RendezvousRefusal_REMOVED)

	errBadRequest     = Refusal(pb.RendezvousRefusal_BAD_REQUEST)
	errBusy           = Refusal(pb.RendezvousRefusal_BUSY)
	errFull           = Refusal(pb.RendezvousRefusal_FULL)
	errWrongToken     = Refusal(pb.RendezvousRefusal_WRONG_TOKEN)
	errUnknownSession = Refusal(pb.RendezvousRefusal_UNKNOWN_SESSION)
	errNotMember      = Refusal(pb.RendezvousRefusal_NOT_MEMBER)
	errCloned         = Refusal(pb.RendezvousRefusal_CLONED)
	errPeerOffline    = Refusal(pb.RendezvousRefusal_PEER_OFFLINE)
	errBadRoster      = Refusal(pb.RendezvousRefusal_BAD_ROSTER)
	errTooOld         = Refusal(pb.RendezvousRefusal_TOO_OLD)
)

var refusalWords = map[Refusal]string{
	errBadRequest:     "the rendezvous did not understand the request; bring it and this machine to the same version of tunneld",
	errBusy:           "the rendezvous is busy; try again in a moment",
	errFull:           "the rendezvous is full; try again later, or use another",
	errWrongToken:     "the rendezvous does not accept this locator's token; use the locator that `tunneld rendezvous` prints on that server",
	errUnknownSession: "the rendezvous does not know this session; check that its host or another admin is up, with `tunneld status` there",
	ErrUnknownInvite:  "the session does not know this invite; ask its host for a new one, from `tunneld invite`",
	ErrHostOffline:    "the session's host is offline, and so is any other admin that could admit a machine; run `tunneld up` there, then try again",
	errNotMember:      "the rendezvous does not know this machine as a member of the session; check that the host or another admin is up",
	ErrRemoved:        "this machine was removed from the session; ask its host for a new invite",
	errCloned:         "another running machine has this machine's key, as after cloning a disk; on the copy, run `tunneld leave --local` and join with a new invite",
	errPeerOffline:    "the peer is not registered with the rendezvous; check that tunneld is up there",
	errBadRoster:      "the rendezvous cannot verify this session's roster; bring it and the host to the same version of tunneld",
	errTooOld:         "this version of tunneld is too old for the session; upgrade it, and this machine is back as it was",
}

func (r Refusal) Error() string {
	if words, ok := refusalWords[r]; ok {
		return words
	}
	return fmt.Sprintf("the rendezvous refused with code %d, which a newer version of tunneld can explain", int32(r))
}

// passing reports whether r is likely to end within moments, as when the
// host's news has yet to reach the server.
func (r Refusal) passing() bool {
	return r == errBusy || r == errUnknownSession || r == ErrUnknownInvite || r == errNotMember
}

// lasting reports whether it takes a person to end r.
func (r Refusal) lasting() bool {
	return r == errWrongToken || r == ErrRemoved || r == errBadRoster || r == errBadRequest || r == errTooOld
}

func (r Refusal) reply() *pb.RendezvousReply {
	refusal := &pb.RendezvousRefusal{Code: pb.RendezvousRefusal_Code(r), Level: uint32(roster.MaxLevel)}
	return &pb.RendezvousReply{Kind: &pb.RendezvousReply_Refusal{Refusal: refusal}}
}
