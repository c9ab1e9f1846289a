package logsync

import (
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// Limits of a stream. What an honest admin signs is far below them.
const (
	maxServed   = 2 // streams of one admin
	maxQuestion = 1 << 10
	maxAnswer   = 12 << 20
	maxEvent    = 8 << 10
	maxInBlock  = store.BlockSize * 5 / 4 // a fork has two events for one number
	maxTallies  = 1 << 16
)

func (s *Service) serve(stream *mux.Stream) {
	peer := stream.Peer()
	if !s.serving.Take(peer, maxServed) {
		stream.Abort(mux.CodeFailed, "the log is already being sent")
		return
	}
	defer s.serving.Give(peer)
	for s.shares(peer) {
		_ = stream.SetDeadline(time.Now().Add(patience)) // fails only on a dead stream
		var q pb.LogQuestion
		if receive(stream, maxQuestion, &q) != nil {
			return
		}
		if !s.shares(peer) { // any more
			break
		}
		answer, err := s.answer(&q)
		if err != nil {
			s.Log.Warn("cannot read the log", "err", err)
			stream.Abort(mux.CodeFailed, "cannot read the log")
			return
		}
		if send(stream, answer) != nil {
			return
		}
	}
	stream.Abort(mux.CodeDenied, "only admins share the log")
}

// answer says nothing to a question that it does not know.
func (s *Service) answer(q *pb.LogQuestion) (*pb.LogAnswer, error) {
	answer := new(pb.LogAnswer)
	switch about := q.GetAbout().(type) {
	case *pb.LogQuestion_Chains:
		chains, err := s.Store.Tallies()
		return encodeTallies(totals(chains)), err
	case *pb.LogQuestion_Blocks:
		chains, err := s.Store.Tallies()
		return encodeTallies(chains[about.Blocks]), err
	case *pb.LogQuestion_Events:
		events, err := s.Store.Block(about.Events.GetChain(), about.Events.GetNumber(), maxInBlock)
		for _, e := range events {
			if m := e.Message(); proto.Size(m) <= maxEvent {
				answer.Events = append(answer.Events, m)
			}
		}
		return answer, err
	case *pb.LogQuestion_Policy:
		text, err := s.Store.PolicyText(about.Policy)
		return &pb.LogAnswer{Policy: []byte(text)}, err
	}
	return answer, nil
}

type tallies = map[uint64]store.Tally

func totals(chains map[uint64]tallies) tallies {
	all := make(tallies, len(chains))
	for chain, blocks := range chains {
		all[chain] = store.Total(blocks)
	}
	return all
}

func encodeTallies(all tallies) *pb.LogAnswer {
	answer := new(pb.LogAnswer)
	for of, t := range all {
		if len(answer.Tallies) < maxTallies {
			answer.Tallies = append(answer.Tallies, &pb.LogAnswer_Tally{Of: of, Count: t.Count, Sum: t.Sum})
		}
	}
	return answer
}

func send(stream *mux.Stream, m proto.Message) error {
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return stream.Send(data)
}

func receive(stream *mux.Stream, limit uint32, m proto.Message) error {
	data, err := stream.NextWithin(limit)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}
