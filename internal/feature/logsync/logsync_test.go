package logsync

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// A team has three admins, and one plain member. No Service has started.
type team struct {
	*rig.Session
	host, full, admit, plain *Service
	members                  map[*Service]*rig.Member
}

func newTeam(t testing.TB) *team {
	s := rig.New(t)
	full, admit, plain := s.Join("full"), s.Join("admit"), s.Join("plain")
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
	for m, role := range map[*rig.Member]roster.Role{full: roster.RoleFull, admit: roster.RoleAdmit} {
		s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.AddAdmin(key, m.ID, role, time.Now())
		})
	}
	tm, everyone := &team{Session: s, members: map[*Service]*rig.Member{}}, rig.Conversations{}
	service := func(m *rig.Member) *Service {
		everyone[m.ID] = new(control.Conversation)
		s := &Service{Config: Config{Roster: m.Roster, Store: m.Store(), Mux: m.Mux, Control: everyone, Tasks: m.Tasks, Log: m.Log}}
		require.NoError(t, m.Roster.Commit(s.Store))
		tm.members[s] = m
		return s
	}
	tm.host, tm.full, tm.admit, tm.plain = service(s.Host), service(full), service(admit), service(plain)
	return tm
}

// pull has one admin fetch from another with no stream, and returns how many questions that took.
func pull(t testing.TB, to, from *Service) (questions int) {
	f := fetch{Service: to, from: from.Roster.Self(), exchange: func(q *pb.LogQuestion) (*pb.LogAnswer, error) {
		questions++
		return from.answer(q)
	}}
	require.NoError(t, f.all())
	return questions
}

func logOf(t testing.TB, s *Service) []roster.Event {
	events, err := s.Store.History()
	require.NoError(t, err)
	return events
}

// removals returns events of an epoch of level 1, each about another key.
func removals(by identity.ID, from, to int) (events []roster.Event) {
	for n := from; n < to; n++ {
		e := roster.Event{Stamp: roster.Stamp{Epoch: 1, Seq: uint64(n)}, Time: time.Unix(1e9, 0).UTC(), Kind: roster.EventRemoved, By: by}
		copy(e.Member[:], fmt.Sprintf("%09d", n))
		events = append(events, e)
	}
	return events
}

func TestANewAdminFetchesEventsTextsAndRemovals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTeam(t)
		old := removals(tm.Host.ID, 1, 2*store.BlockSize+5)
		require.NoError(t, tm.host.Store.AddHistory(old))
		for _, text := range []string{"# first", "# second"} {
			tm.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
				return r.SetPolicy(key, text, nil, time.Now())
			})
		}
		for s := range tm.members {
			Start(s.Config)
		}
		time.Sleep(time.Minute)
		require.Empty(t, logOf(t, tm.plain))

		tm.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.AddAdmin(key, tm.plain.Roster.Self(), roster.RoleFull, time.Now())
		})
		time.Sleep(time.Minute)
		for s := range tm.members {
			assert.Equal(t, logOf(t, tm.host), logOf(t, s))
			text, err := s.Store.PolicyText(roster.PolicyLabel("# first"))
			require.NoError(t, err)
			assert.Equal(t, "# first", text)
			by, removed, err := s.Store.RemovedBy(old[0].Member)
			require.NoError(t, err)
			assert.True(t, removed)
			assert.Equal(t, s == tm.host, by == tm.Host.ID, "what is fetched does not prove who signed it")
		}
	})
}

func TestOnlyBlocksThatDifferAreFetched(t *testing.T) {
	tm := newTeam(t)
	events := removals(tm.Host.ID, 1, 4*store.BlockSize)
	// As many on each side, but not the same.
	require.NoError(t, tm.host.Store.AddHistory(slices.Delete(slices.Clone(events), 1500, 1501)))
	require.NoError(t, tm.full.Store.AddHistory(slices.Delete(events, 1501, 1502)))
	assert.Equal(t, 3, pull(t, tm.full, tm.host))
	assert.Equal(t, 3, pull(t, tm.host, tm.full))
	assert.Equal(t, logOf(t, tm.host), logOf(t, tm.full))
	assert.Equal(t, 1, pull(t, tm.full, tm.host))
}

func TestAnAdmitOnlyAdminSpeaksForItsOwnChainAlone(t *testing.T) {
	tm := newTeam(t)
	m := tm.members[tm.admit]
	require.NoError(t, m.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) { return r.Upkeep(m.Key, time.Now().Add(72*time.Hour)) }))
	head := tm.Host.Roster.Current().Head()
	require.NoError(t, tm.Host.Roster.Apply(m.Roster.Current().Since(head)))
	var signed pb.RosterUpdate
	var entry pb.ChainEntry
	require.NoError(t, proto.Unmarshal(m.Roster.Current().Since(head), &signed))
	require.NoError(t, proto.Unmarshal(signed.Entries[0].Body, &entry))

	before := logOf(t, tm.host)
	own := roster.Event{Stamp: roster.Stamp{Epoch: entry.Chain, Seq: 1}, Time: time.Unix(1e9, 0).UTC(), Kind: roster.EventAdmitted, By: m.ID}
	misnamed, ahead, foreign := own, own, before[len(before)-1]
	misnamed.By, misnamed.Time = tm.Host.ID, time.Unix(2e9, 0)
	ahead.Seq, foreign.Time = 2, own.Time
	require.NoError(t, tm.admit.Store.AddHistory(append(removals(m.ID, 1, 3), own, misnamed, ahead, foreign)))
	pull(t, tm.host, tm.admit)
	assert.ElementsMatch(t, append(before, own), logOf(t, tm.host))
}

func TestOnlyAdminsShareTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTeam(t)
		Start(tm.host.Config)
		Start(tm.plain.Config)
		question := rig.Frame(t, &pb.LogQuestion{About: &pb.LogQuestion_Chains{Chains: true}})
		for from, to := range map[*Service]*Service{tm.plain: tm.host, tm.host: tm.plain} {
			answer, err := tm.members[from].Ask(tm.members[to], header, question)
			assert.Equal(t, mux.CodeDenied, rig.Code(err))
			assert.Empty(t, answer)
		}
	})
}

func TestAFetchIsBounded(t *testing.T) {
	tm := newTeam(t)
	huge := removals(tm.Host.ID, 1, 2)[0]
	huge.Detail = string(slices.Repeat([]byte("x"), maxEvent))
	for name, events := range map[string][]*pb.RosterEvent{
		"too large":   {huge.Message()},
		"too many":    slices.Repeat([]*pb.RosterEvent{removals(tm.Host.ID, 1, 2)[0].Message()}, maxInBlock+1),
		"out of turn": {removals(tm.Host.ID, store.BlockSize, store.BlockSize+1)[0].Message()},
	} {
		f := fetch{Service: tm.full, from: tm.Host.ID, exchange: func(*pb.LogQuestion) (*pb.LogAnswer, error) { return &pb.LogAnswer{Events: events}, nil }}
		assert.ErrorIs(t, f.block(1, 0), errBadLog, name)
		f.size = maxFetchSize + 1
		assert.ErrorIs(t, f.all(), errTooMuch)
	}
}

// FuzzAnswer gives one answer to every question.
func FuzzAnswer(f *testing.F) {
	tm := newTeam(f)
	f.Add(rig.Encode(f, &pb.LogAnswer{
		Tallies: []*pb.LogAnswer_Tally{{Of: 0, Count: 1}, {Of: 1, Count: 1}}, Policy: []byte("#"),
		Events: []*pb.RosterEvent{{Stamp: &pb.RosterStamp{Seq: 1}, Time: 1 << 62, Kind: "policy", Detail: roster.PolicyLabel("#")}},
	}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var answer pb.LogAnswer
		if proto.Unmarshal(data, &answer) != nil {
			return
		}
		before := logOf(t, tm.host)
		exchange := func(*pb.LogQuestion) (*pb.LogAnswer, error) { return &answer, nil }
		for to, from := range map[*Service]*Service{tm.host: tm.admit, tm.full: tm.host} {
			if err := (&fetch{Service: to, from: from.Roster.Self(), exchange: exchange}).all(); err != nil {
				require.ErrorIs(t, err, errBadLog)
			}
		}
		require.Equal(t, before, logOf(t, tm.host), "an admin that has signed nothing can add nothing")
		require.NotEmpty(t, logOf(t, tm.full))
	})
}

func FuzzQuestion(f *testing.F) {
	tm := newTeam(f)
	f.Add(rig.Encode(f, &pb.LogQuestion{About: &pb.LogQuestion_Events{Events: &pb.LogQuestion_Block{Chain: 1, Number: 1 << 63}}}))
	f.Add(rig.Encode(f, &pb.LogQuestion{About: &pb.LogQuestion_Policy{}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var q pb.LogQuestion
		if proto.Unmarshal(data, &q) == nil {
			answer, err := tm.host.answer(&q)
			require.NoError(t, err)
			require.LessOrEqual(t, proto.Size(answer), maxAnswer)
		}
	})
}

// BenchmarkALongLog has 400,000 events.
func BenchmarkALongLog(b *testing.B) {
	tm := newTeam(b)
	for some := range slices.Chunk(removals(tm.Host.ID, 1, 400_001), 10_000) {
		require.NoError(b, tm.host.Store.AddHistory(some))
	}
	began := time.Now()
	pull(b, tm.full, tm.host)
	whole := time.Since(began)
	b.Run("compare", func(b *testing.B) {
		for b.Loop() {
			pull(b, tm.full, tm.host)
		}
		b.ReportMetric(whole.Seconds(), "s/first-fetch")
	})
	b.Run("change", func(b *testing.B) {
		for n := 0; b.Loop(); n++ {
			require.NoError(b, tm.Host.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
				return r.Rename(tm.Host.Key, tm.Host.ID, fmt.Sprint("host-", n), time.Now())
			}))
		}
	})
}
