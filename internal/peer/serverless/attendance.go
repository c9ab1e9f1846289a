package serverless

import (
	"context"
	"errors"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/wire/pb"
)

// A rollCall is shared by all who wait for the host's next answer.
type rollCall struct {
	answered chan struct{} // closed once online is set
	online   map[identity.ID]bool
}

func (f *Finder) hearRollCall(conv *control.Conversation, m *pb.Control) {
	if m.GetRollCall() != nil && ledger.Hosting(f.Roster) {
		list := new(pb.Attendance)
		for _, peer := range f.Transport.Mux.Linked() {
			list.Online = append(list.Online, peer[:])
		}
		_ = conv.Send(&pb.Control{Body: &pb.Control_Attendance{Attendance: list}}) // the asker has left
	}
	if list := m.GetAttendance(); list != nil && conv.Peer == f.Roster.Host() {
		f.answer(list)
	}
}

func (f *Finder) answer(list *pb.Attendance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.call == nil {
		return
	}
	for _, b := range list.GetOnline() {
		if peer, err := identity.IDFromBytes(b); err == nil {
			f.call.online[peer] = true
		}
	}
	close(f.call.answered)
	f.call = nil
}

// Why the host cannot be asked who is online.
var (
	ErrConnecting = errors.New("still connecting to the host")
	ErrNoHost     = errors.New("the host is not connected")
)

// Online asks the host of a session without servers who is linked to it.
func (f *Finder) Online(ctx context.Context) (map[identity.ID]bool, error) {
	if !f.Roster.Current().Serverless() || ledger.Hosting(f.Roster) {
		return nil, nil
	}
	conv := f.Control.With(f.Roster.Host())
	if conv == nil && time.Since(f.started) < servers.StartGrace {
		if conv, _ = f.Control.Connect(ctx, f.Roster.Host()); conv == nil {
			return nil, ErrConnecting
		}
	}
	if conv == nil {
		return nil, ErrNoHost
	}
	f.mu.Lock()
	if f.call == nil {
		f.call = &rollCall{make(chan struct{}), make(map[identity.ID]bool)}
	}
	call := f.call
	f.mu.Unlock()

	conv.Post(&pb.Control{Body: &pb.Control_RollCall{RollCall: &pb.RollCall{}}})
	if !task.Wait(ctx, call.answered) {
		return nil, nil
	}
	return call.online, nil
}
