package control

import (
	"context"
	"errors"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// WithAdmin returns a conversation with whichever other full admin answers first.
func WithAdmin(ctx context.Context, v ledger.View, d Dialer) (*Conversation, error) {
	var others []identity.ID
	for _, admin := range v.Current().Admins() {
		if admin.Role == roster.RoleFull && admin.ID != v.Self() {
			others = append(others, admin.ID)
		}
	}
	conv, errs := task.First(ctx, others, d.Connect)
	if conv == nil {
		return nil, errors.Join(append(errs, mux.ErrUnreachable)...)
	}
	return conv, nil
}
