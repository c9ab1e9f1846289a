package logsync

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// What one admin may take of a round. The next goes on where it has ended.
const (
	maxFetchTime = 5 * time.Minute
	maxFetchSize = 256 << 20
)

var (
	errTooMuch = errors.New("the admin has sent all that one round takes")
	errBadLog  = errors.New("the admin's answer is not well formed")
)

func (s *Service) fetchFrom(ctx context.Context, admin identity.ID) error {
	linking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := s.Control.Connect(linking, admin); err != nil {
		return err
	}
	s.fetching <- struct{}{}
	defer func() { <-s.fetching }()
	ctx, cancel = context.WithTimeout(ctx, maxFetchTime)
	defer cancel()
	stream, err := s.Mux.Open(ctx, admin, header)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	f := fetch{Service: s, from: admin, exchange: func(q *pb.LogQuestion) (*pb.LogAnswer, error) { return exchange(stream, q) }}
	return f.all()
}

func exchange(stream *mux.Stream, q *pb.LogQuestion) (*pb.LogAnswer, error) {
	_ = stream.SetDeadline(time.Now().Add(patience)) // fails only on a dead stream
	if err := send(stream, q); err != nil {
		return nil, err
	}
	answer := new(pb.LogAnswer)
	return answer, receive(stream, maxAnswer, answer)
}

// A fetch takes from one admin what this one lacks.
type fetch struct {
	*Service
	from     identity.ID
	exchange func(*pb.LogQuestion) (*pb.LogAnswer, error)
	size     int // of the answers so far
}

func (f *fetch) ask(q *pb.LogQuestion) (*pb.LogAnswer, error) {
	if f.size > maxFetchSize {
		return nil, errTooMuch
	}
	answer, err := f.exchange(q)
	if err != nil {
		return nil, err
	}
	if f.size += proto.Size(answer); len(answer.Tallies) > maxTallies || len(answer.Events) > maxInBlock {
		return nil, errBadLog
	}
	return answer, nil
}

func (f *fetch) all() error {
	ours, err := f.Store.Tallies()
	if err != nil {
		return err
	}
	chains, err := f.differing(&pb.LogQuestion{About: &pb.LogQuestion_Chains{Chains: true}}, totals(ours))
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if err := f.chain(chain, ours[chain]); err != nil {
			return err
		}
	}
	return f.policies()
}

// differing asks for tallies, and returns what those that are not as ours are of.
func (f *fetch) differing(q *pb.LogQuestion, ours tallies) (differ []uint64, _ error) {
	answer, err := f.ask(q)
	for _, t := range answer.GetTallies() {
		if ours[t.Of] != (store.Tally{Count: t.Count, Sum: t.Sum}) {
			differ = append(differ, t.Of)
		}
	}
	slices.Sort(differ)
	return slices.Compact(differ), err
}

func (f *fetch) chain(chain uint64, ours tallies) error {
	if !f.Roster.Current().SpeaksFor(f.from, chain) {
		return nil
	}
	numbers, err := f.differing(&pb.LogQuestion{About: &pb.LogQuestion_Blocks{Blocks: chain}}, ours)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		if ours[number].Count >= maxInBlock {
			continue
		}
		if err := f.block(chain, number); err != nil {
			return err
		}
	}
	return nil
}

func (f *fetch) block(chain, number uint64) error {
	answer, err := f.ask(&pb.LogQuestion{About: &pb.LogQuestion_Events{Events: &pb.LogQuestion_Block{Chain: chain, Number: number}}})
	if err != nil {
		return err
	}
	var events []roster.Event
	r := f.Roster.Current()
	for _, m := range answer.Events {
		e, err := roster.ParseEvent(m)
		if err != nil || proto.Size(m) > maxEvent || e.Epoch != chain || e.Seq/store.BlockSize != number {
			return errBadLog
		}
		if r.Credits(f.from, e) { // an honest admin may be ahead of the roster here
			events = append(events, e)
		}
	}
	if len(events) == 0 {
		return nil
	}
	return f.Store.AddHearsay(events)
}

// policies asks full admins alone, since a label holds only the start of a hash.
func (f *fetch) policies() error {
	labels, err := f.Store.LackingPolicies()
	if err != nil || f.Roster.Current().Role(f.from) != roster.RoleFull {
		return err
	}
	for _, label := range labels {
		answer, err := f.ask(&pb.LogQuestion{About: &pb.LogQuestion_Policy{Policy: label}})
		switch text := string(answer.GetPolicy()); {
		case err != nil:
			return err
		case text == "":
		case len(text) > roster.MaxPolicySize || roster.PolicyLabel(text) != label:
			return errBadLog
		default:
			if err := f.Store.AddPolicyText(text); err != nil {
				return err
			}
		}
	}
	return nil
}
