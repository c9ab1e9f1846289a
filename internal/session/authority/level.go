package authority

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/roster"
)

// TooOld names those who could not follow a session to level 2.
type TooOld struct{ Members, Servers []string }

// OldMembers names the members of r, other than self, that are not known to speak level 2.
func OldMembers(r *roster.Roster, self identity.ID) (names []string) {
	for m := range r.Members() {
		if m.ID != self && m.Guest == nil && m.Software.Level < roster.Level2 {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names
}

// TooOld returns who stands in the way of level 2. A server that has never answered does not.
func (a *Authority) TooOld(ctx context.Context) (old TooOld) {
	ctx, cancel := context.WithTimeout(ctx, servers.StartGrace)
	defer cancel()
	for _, server := range a.Transport.Servers.All() {
		if server.Connecting() {
			_ = server.Ready(ctx) // a refusal states its level too
		}
	}
	for _, server := range a.Transport.Servers.Below(roster.Level2) {
		old.Servers = append(old.Servers, strings.Join(server.Addrs, " or "))
	}
	old.Members = OldMembers(a.Roster.Current(), a.Roster.Self())
	return old
}

func (old TooOld) refusal() error {
	const mostNamed = 20
	names := slices.Clone(old.Members)
	if len(names) > mostNamed {
		names = append(names[:mostNamed], fmt.Sprintf("%d more that `tunneld level` lists", len(names)-mostNamed))
	}
	for _, server := range old.Servers {
		names = append(names, "the server "+server)
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("that needs the session at level 2, and these are too old for it: %s. Nothing was changed; "+
		"upgrade tunneld on them and let them connect, or add --force to cut them off until they are upgraded", strings.Join(names, ", "))
}

// Raise moves the session to level 2, unless it is there.
func (a *Authority) Raise(ctx context.Context, force bool) error {
	return a.ChangeAtLevel2(ctx, "level 2", force, func(r *roster.Roster, _ identity.Key) (*roster.Roster, error) { return r, nil })
}

// ChangeAtLevel2 is Change, and raises the level for an edit that then succeeds.
// Only with force does that leave anyone behind.
func (a *Authority) ChangeAtLevel2(ctx context.Context, command string, force bool, edit Edit) error {
	raised := func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		r, err := r.Raise(key, time.Now())
		if err != nil {
			return nil, err
		}
		return edit(r.As(a.user), key)
	}
	if r := a.Roster.Current(); r.Level() == roster.Level1 {
		if _, err := a.sign(command, roster.RoleFull, raised)(r); err != nil { // a trial, which nobody sees
			return err
		}
		if err := a.leaveBehind(ctx, command, force); err != nil {
			return err
		}
	}
	return a.Change(command, raised)
}

// leaveBehind tells nodes that are too old that their roster ends here, if force allows.
func (a *Authority) leaveBehind(ctx context.Context, command string, force bool) error {
	if refusal := a.TooOld(ctx).refusal(); refusal == nil || !force {
		return refusal
	}
	err := a.Change(command, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.WarnOldNodes(key, time.Now())
	})
	if err == nil {
		a.callMembers()
		task.Sleep(ctx, servers.HandoverTime) // once they are warned, the step is made even if the caller has gone
	}
	return err
}
