package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const defaultInviteTTL = time.Hour

// Hosting says how others find a host. The zero value runs a rendezvous inside the
// program, at the machine's own addresses.
type Hosting struct {
	// Advertise lists the names or addresses at which others reach this machine.
	Advertise []string
	// Rendezvous lists the locators of servers to use in place of the built-in one.
	Rendezvous []string
	// Direct does without any rendezvous. It counts only when the session is founded.
	Direct bool
}

// Host founds a session with the program as its host, or resumes the one that cfg.Dir
// hosts. On resuming, addresses in hosting.Advertise replace the stored ones, and
// servers in hosting.Rendezvous are added. The context bounds only the start.
func Host(ctx context.Context, cfg Config, hosting Hosting) (*Member, error) {
	if cfg.Invite != "" {
		return nil, errors.New("a member either hosts a session or joins one; leave Config.Invite empty, or call Join")
	}
	return start(cfg, func(m *Member) (*node.Node, error) {
		switch stored, hosts, err := m.state.membership(); {
		case err != nil && !errors.Is(err, ErrRemoved):
			return nil, err
		case hosts:
			return m.rehost(ctx, hosting)
		case stored != nil:
			return nil, otherSession(cfg.Dir, stored)
		}
		return m.onHostPort(m.freePort, func(c node.Config) (*node.Node, error) {
			return node.Host(ctx, c, m.cfg.Name, store.Hosting{Advertise: hosting.Advertise, Rendezvous: hosting.Rendezvous, Direct: hosting.Direct})
		})
	})
}

// rehost leaves the stored addresses as they were if it fails.
func (m *Member) rehost(ctx context.Context, hosting Hosting) (_ *node.Node, err error) {
	before, err := m.state.Prefs()
	if err != nil {
		return nil, err
	}
	if before.Host != nil && len(hosting.Advertise) > 0 {
		options := *before.Host
		options.Advertise = hosting.Advertise
		if err := m.state.UpdatePrefs(func(p *store.Prefs) { p.Host = &options }); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, m.state.UpdatePrefs(func(p *store.Prefs) { p.Host = before.Host }))
			}
		}()
	}
	n, err := m.resume()
	if err != nil || len(hosting.Rendezvous) == 0 {
		return n, err
	}
	if err := n.Authority.AddServers(ctx, hosting.Rendezvous); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

// InviteOptions are the terms of an invite. The zero value admits one member within an hour.
type InviteOptions struct {
	Uses int
	TTL  time.Duration
	// Name and Tags are given to those who join.
	Name string
	Tags []string
	// Ephemeral has the host remove them once they have been offline for 10 minutes.
	Ephemeral bool
}

// Invite returns an invite, for a program or for `tunneld up`. It is a secret. Only
// the host can make one.
func (m *Member) Invite(opts InviteOptions) (string, error) {
	r, err := m.up()
	if err != nil {
		return "", err
	}
	if opts.Uses < 0 || opts.TTL < 0 {
		return "", errors.New("an invite's Uses and TTL cannot be negative")
	}
	issued, err := r.Authority.Invite(roster.Invite{
		Uses: cmp.Or(opts.Uses, 1), Expires: time.Now().Add(cmp.Or(opts.TTL, defaultInviteTTL)),
		Name: opts.Name, Tags: opts.Tags, Ephemeral: opts.Ephemeral,
	})
	if err != nil {
		return "", err
	}
	return issued.Secret.String(), nil
}

// Remove removes a member, given by name, address or ID, for good. Only the host can.
func (m *Member) Remove(peer string) error {
	r, err := m.up()
	if err == nil {
		_, err = r.Authority.RemoveMember(peer)
	}
	return err
}

// SetPolicy replaces the session's policy by the text of a policy file. As with
// `tunneld policy set`, an empty one allows nothing. Only the host can.
func (m *Member) SetPolicy(source string) error {
	r, err := m.up()
	if err != nil {
		return err
	}
	report, err := access.SetPolicy(context.Background(), r.Authority, api.PolicyRequest{Source: source})
	for _, problem := range report.Errors {
		err = errors.Join(err, errors.New(problem.String()))
	}
	if err != nil {
		return fmt.Errorf("cannot set the policy: %w", err)
	}
	return nil
}
