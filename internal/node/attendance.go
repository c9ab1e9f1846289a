package node

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/pb"
	"tunneld/mux"
)

// attendance says who is online in a session without servers. The host knows,
// because every member stays linked to it.
type attendance struct {
	*core
	mux     *mux.Mux
	control *control

	mu   sync.Mutex
	call *rollCall // nil unless someone has asked
}

// A rollCall is shared by all who wait for the host's next answer.
type rollCall struct {
	answered chan struct{} // closed once online is set
	online   map[identity.ID]bool
}

func (a *attendance) topic(conv *conversation) func(*pb.Control) {
	return func(m *pb.Control) {
		if m.GetRollCall() != nil && a.hosting() {
			list := new(pb.Attendance)
			for _, peer := range a.mux.Linked() {
				list.Online = append(list.Online, peer[:])
			}
			_ = conv.send(&pb.Control{Body: &pb.Control_Attendance{Attendance: list}}) // the asker has left
		}
		if list := m.GetAttendance(); list != nil && conv.peer == a.host {
			a.answer(list)
		}
	}
}

func (a *attendance) answer(list *pb.Attendance) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.call == nil {
		return
	}
	for _, b := range list.GetOnline() {
		if peer, err := identity.IDFromBytes(b); err == nil {
			a.call.online[peer] = true
		}
	}
	close(a.call.answered)
	a.call = nil
}

func (a *attendance) report(ctx context.Context, status *api.Status) {
	if !a.serverless() || a.hosting() {
		return
	}
	conv := a.control.with(a.host)
	if conv == nil && time.Since(a.control.started) < startGrace {
		if conv, _ = a.control.connect(ctx, a.host); conv == nil {
			status.Notices = append(status.Notices, "Still connecting to the host.")
			return
		}
	}
	if conv == nil {
		status.Notices = append(status.Notices,
			"The host is not connected, and the session has no rendezvous. Idle peers may be online though they are not shown so.")
		return
	}
	a.mu.Lock()
	if a.call == nil {
		a.call = &rollCall{make(chan struct{}), make(map[identity.ID]bool)}
	}
	call := a.call
	a.mu.Unlock()

	conv.post(&pb.Control{Body: &pb.Control_RollCall{RollCall: &pb.RollCall{}}})
	select {
	case <-call.answered:
		for i := range status.Peers {
			peer := &status.Peers[i]
			peer.Online = peer.Online || call.online[peer.ID]
		}
	case <-ctx.Done():
	}
}
