package member

import (
	"context"
	"errors"
	"fmt"

	"tunneld/internal/node"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

// Join makes the program a member of the session that cfg.Invite leads to. If cfg.Dir
// holds a membership, Join resumes that without waiting for the network, and refuses
// an invite to any other session. A member that was removed joins as a new one, if the
// invite still admits it. The context bounds only the joining.
func Join(ctx context.Context, cfg Config) (*Member, error) {
	var inv *invite.Invite
	if cfg.Invite != "" {
		parsed, err := invite.Parse(cfg.Invite)
		if err != nil {
			return nil, err
		}
		inv = &parsed
	}
	return start(cfg, func(m *Member) (*node.Node, error) {
		stored, _, err := m.state.membership()
		switch {
		case errors.Is(err, ErrRemoved) && inv != nil:
			n, err := m.join(ctx, *inv)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", ErrRemoved, err)
			}
			return n, nil
		case err != nil:
			return nil, err
		case stored == nil && inv == nil:
			return nil, errors.New("there is no membership to resume; set Config.Invite to an invite from the session's host")
		case stored == nil:
			return m.join(ctx, *inv)
		case inv != nil && inv.Session() != stored.Session():
			return nil, otherSession(cfg.Dir, stored)
		}
		return m.resume()
	})
}

func otherSession(dir string, r *roster.Roster) error {
	return fmt.Errorf("%s holds a membership of another session (%s, hosted by %s), and nothing was changed; give each session its own Config.Dir",
		dir, r.Session(), r.Host().Name)
}

// join starts over with a new key if the host removed the one of an unfinished join.
func (m *Member) join(ctx context.Context, inv invite.Invite) (*node.Node, error) {
	n, err := node.Join(ctx, m.nodeConfig(), inv, m.cfg.Name)
	if !errors.Is(err, roster.ErrRemoved) && !errors.Is(err, rendezvous.ErrRemoved) {
		return n, err
	}
	if err := m.state.Forget(); err != nil {
		return nil, err
	}
	return node.Join(ctx, m.nodeConfig(), inv, m.cfg.Name)
}

func (m *Member) resume() (*node.Node, error) {
	_, hosts, err := m.state.membership()
	switch {
	case err != nil:
		return nil, err
	case hosts:
		return m.onHostPort(m.keptPort, node.Resume)
	}
	return node.Resume(m.nodeConfig())
}
