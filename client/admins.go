package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about admins take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// AddAdminRequest makes a member an admin.
	AddAdminRequest = api.AddAdminRequest
	// An Admin is a member that may sign the roster.
	Admin = api.Admin
	// An AdminRole is what an admin may do.
	AdminRole = api.AdminRole
	// Admins says who may change the session.
	Admins = api.Admins
	// A Deed is a change that a former admin made.
	Deed = api.Deed
	// Level says which kind of roster the session has, and who could not follow it to the next.
	Level = api.Level
	// LevelRequest raises the session's level.
	LevelRequest = api.LevelRequest
	// RecoverRequest makes this machine the only admin.
	RecoverRequest = api.RecoverRequest
	// RecoveryKeyRequest names the next recovery key, which the caller has made and saved.
	RecoveryKeyRequest = api.RecoveryKeyRequest
	// RemoveAdminRequest makes an admin an ordinary member.
	RemoveAdminRequest = api.RemoveAdminRequest
	// A Review says what admins did before they lost their rights.
	Review = api.Review
	// SilenceRequest says how long a node may hear from no admin.
	SilenceRequest = api.SilenceRequest
)

// The roles of admins.
const (
	AdminFull  = api.AdminFull
	AdminAdmit = api.AdminAdmit
)

// ListAdmins returns who may change the session.
func (c Client) ListAdmins(ctx context.Context) (Admins, error) {
	return call(ctx, c, api.ListAdmins, api.None{})
}

// AddAdmin makes a member an admin. It raises the session to level 2.
func (c Client) AddAdmin(ctx context.Context, req AddAdminRequest) (Admins, error) {
	return call(ctx, c, api.AddAdmin, req)
}

// RemoveAdmin revokes an admin's key for good. It stays a member.
func (c Client) RemoveAdmin(ctx context.Context, req RemoveAdminRequest) (Review, error) {
	return call(ctx, c, api.RemoveAdmin, req)
}

// SetSilence replaces the time of silence. It raises the session to level 2.
func (c Client) SetSilence(ctx context.Context, req SilenceRequest) (Admins, error) {
	return call(ctx, c, api.SetSilence, req)
}

// Level returns the session's level.
func (c Client) Level(ctx context.Context) (Level, error) {
	return call(ctx, c, api.GetLevel, api.None{})
}

// RaiseLevel moves the session to a higher level, for good.
func (c Client) RaiseLevel(ctx context.Context, req LevelRequest) (Level, error) {
	return call(ctx, c, api.RaiseLevel, req)
}

// SetRecoveryKey names the next recovery key. It raises the session to level 2.
func (c Client) SetRecoveryKey(ctx context.Context, req RecoveryKeyRequest) (Admins, error) {
	return call(ctx, c, api.SetRecoveryKey, req)
}

// UseRecoveryKey makes this machine the only admin, and brings it up.
func (c Client) UseRecoveryKey(ctx context.Context, req RecoverRequest) (Review, error) {
	return call(ctx, c, api.UseRecoveryKey, req)
}
