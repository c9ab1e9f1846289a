package client

import (
	"context"

	"tunneld/internal/api"
)

// Status describes the daemon, its session and its peers.
func (c Client) Status(ctx context.Context) (Status, error) {
	return call(ctx, c, api.GetStatus, api.None{})
}

// CheckHealth succeeds unless the daemon is stuck.
func (c Client) CheckHealth(ctx context.Context) error {
	_, err := call(ctx, c, api.CheckHealth, api.None{})
	return err
}

// Doctor examines the machine and its network.
func (c Client) Doctor(ctx context.Context) (Diagnosis, error) {
	return call(ctx, c, api.Doctor, api.None{})
}

// Ping sends one ping to a peer.
func (c Client) Ping(ctx context.Context, req PingRequest) (Pong, error) {
	return call(ctx, c, api.Ping, req)
}

// Up hosts a session, joins one, or resumes.
func (c Client) Up(ctx context.Context, req UpRequest) (UpResult, error) {
	return call(ctx, c, api.Up, req)
}

// Down turns the tunnel off, and keeps the membership.
func (c Client) Down(ctx context.Context) (Status, error) {
	return call(ctx, c, api.Down, api.None{})
}

// Leave gives the membership up.
func (c Client) Leave(ctx context.Context, req LeaveRequest) (Departure, error) {
	return call(ctx, c, api.Leave, req)
}

// Connect tells the daemon an address at which a peer can be reached.
func (c Client) Connect(ctx context.Context, req ConnectRequest) error {
	_, err := call(ctx, c, api.Connect, req)
	return err
}

// Settings returns every setting.
func (c Client) Settings(ctx context.Context) (Settings, error) {
	return call(ctx, c, api.GetSettings, api.None{})
}

// ChangeSettings changes the settings that req names, and returns all of them.
func (c Client) ChangeSettings(ctx context.Context, req Settings) (Settings, error) {
	return call(ctx, c, api.ChangeSettings, req)
}

// Backup returns the host's state, with its private key.
func (c Client) Backup(ctx context.Context) (Backup, error) {
	return call(ctx, c, api.GetBackup, api.None{})
}

// Restore makes this machine the host of a backup's session.
func (c Client) Restore(ctx context.Context, req RestoreRequest) (Status, error) {
	return call(ctx, c, api.Restore, req)
}
