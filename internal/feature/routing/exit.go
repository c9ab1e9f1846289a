package routing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/punch"
)

// SetExitNode sends all traffic for the internet through a member, through the nearest if
// who is [api.AutoExit], or through none if who is empty.
func (rt *Service) SetExitNode(ctx context.Context, who string) error {
	if who == "" {
		return rt.useExit(roster.Member{}, false)
	}
	exit, err := status.FindPeer(rt.Roster, who)
	if strings.EqualFold(strings.TrimSpace(who), api.AutoExit) && (err != nil || !exit.Offered.Exit) {
		return rt.useNearestExit(ctx)
	} else if err != nil {
		return err
	}
	if why := whyNoExit(rt.Roster.Current(), exit); why != "" {
		return errors.New(why)
	}
	return rt.useExit(exit, false)
}

func (rt *Service) useNearestExit(ctx context.Context) error {
	exits := rt.usableExits()
	if len(exits) == 0 {
		return errors.New("no other member is an approved exit node; run `tunneld routes offer exit` on one, and have it approved")
	}
	trips := rt.timeExits(ctx, exits)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	exit, _ := rt.Roster.Current().Member(cmp.Or(trips.nearest(), exits[0]))
	return rt.useExit(exit, true)
}

func (rt *Service) useExit(exit roster.Member, auto bool) error {
	rt.exitMu.Lock()
	defer rt.exitMu.Unlock()
	before, wasAuto := rt.Exit.Get(), rt.autoExit.Get()
	if err := rt.chooseExit(exit.ID, auto); err != nil {
		return err
	}
	if trouble := rt.update(nil); trouble != nil && exit.ID != nobody {
		if err := rt.chooseExit(before, wasAuto); err != nil {
			return fmt.Errorf("%s is chosen, but cannot be used: %w; `tunneld exit-node off` undoes the choice", exit.Name, errors.Join(trouble, err))
		}
		_ = rt.update(nil) // status tells of a failure
		return kernelRefusal(trouble)
	}
	return nil
}

func kernelRefusal(trouble error) error {
	return fmt.Errorf("cannot %w; nothing has changed, and routes need nftables, connection tracking and policy routing", trouble)
}

func (rt *Service) chooseExit(id identity.ID, auto bool) error {
	if err := rt.Store.UpdatePrefs(func(p *store.Prefs) { p.ExitNode, p.AutoExit = id, auto }); err != nil {
		return err
	}
	rt.Exit.Set(id)
	rt.autoExit.Set(auto)
	return nil
}

// whyNoExit returns "" if m may be used as an exit node.
func whyNoExit(r *roster.Roster, m roster.Member) string {
	switch {
	case !m.Offered.Exit:
		return fmt.Sprintf("%s does not offer to be an exit node; run `tunneld routes offer exit` on %[1]s", m.Name)
	case !r.Routes(m).Exit:
		return fmt.Sprintf("%s is not approved as an exit node; run `tunneld routes approve %[1]s exit` on %s", m.Name, r.AdminNames(roster.RoleFull))
	}
	return ""
}

func (rt *Service) exitNode(r *roster.Roster) *api.ExitNode {
	exit := DescribeExit(r, rt.Exit.Get())
	if exit == nil {
		return nil
	}
	exit.Auto = rt.autoExit.Get()
	switch now := time.Now(); {
	case exit.Problem != "":
	case r.Active(rt.Roster.Self(), now) && r.Active(exit.ID, now) && !rt.Rules().AllowsInternet(rt.Roster.Self()):
		exit.Problem = "no rule of the policy lets this machine reach it"
	default:
		exit.Problem = rt.whySilent(r, exit.Member)
	}
	return exit
}

// whySilent returns "" unless it is known that nothing gets through to a router.
func (rt *Service) whySilent(r *roster.Roster, router api.Member) string {
	if why := cmp.Or(r.WhyInactive(rt.Roster.Self(), time.Now()), r.WhyInactive(router.ID, time.Now())); why != nil {
		return why.Error()
	}
	if rt.Paths.Path(router.ID).Kind == punch.Unreachable {
		return router.Name + " does not answer"
	}
	return ""
}

// DescribeExit returns what the roster says of the chosen exit node, or nil if
// id is zero.
func DescribeExit(r *roster.Roster, id identity.ID) *api.ExitNode {
	if id == nobody {
		return nil
	}
	if m, ok := r.Member(id); ok {
		return &api.ExitNode{Member: status.Member(r, m), Problem: whyNoExit(r, m)}
	}
	gone, why := describeRemoved(r, id)
	return &api.ExitNode{Member: gone, Problem: why}
}

func describeRemoved(r *roster.Roster, id identity.ID) (_ api.Member, why string) {
	name := id.Short()
	if removal, ok := r.Removal(id); ok {
		name = removal.Name
	}
	return api.Member{Name: name, ID: id}, name + " was removed from the session"
}
