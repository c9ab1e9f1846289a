// Package authority is all that a node does with the key that signs the roster.
package authority

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/peer/control"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/rulebook"
	"tunneld/internal/session/store"
	"tunneld/mux"
)

var errLaterCopy = errors.New("another machine with this admin's key was running first, so a change made here would not reach the members; " +
	"run the command there, and `tunneld leave --local` here")

// An Edit returns the roster that is to replace r, signed with key, or r itself.
type Edit = func(r *roster.Roster, key identity.Key) (*roster.Roster, error)

// A Signer is an Authority, for a feature that changes the roster.
type Signer interface {
	// Change makes an edit on behalf of a command, which a refusal names.
	Change(command string, edit Edit) error
}

// Config is what an Authority needs.
type Config struct {
	Key       identity.Key
	Roster    *ledger.Ledger
	Store     *store.Store
	Transport *transport.Transport
	Control   control.Dialer
	Examiner  join.Examiner
	// Site is the host's, and nil on other members.
	Site    *Site
	Network underlay.Network
	Proxy   func(*http.Request) (*url.URL, error)
	Tasks   *task.Group
	Log     *slog.Logger
}

// An Authority makes the changes that its node may sign, and refuses the rest.
type Authority struct {
	Config
	// Tests are those of the policy, to which changes of members are held.
	Tests *rulebook.Tests
	user  string // see As
}

// Start returns an Authority that, while its node is an admin, also admits joiners, lets
// members leave, removes absent ephemeral ones and signs what else is due.
func Start(cfg Config) *Authority {
	a := &Authority{Config: cfg, Tests: new(rulebook.Tests)}
	desk := &join.Desk{Roster: a.Roster, Admit: a.Admit, Examiner: a.Examiner, Log: a.Log}
	a.Roster.Follow(func(d roster.Diff) {
		self := a.Roster.Self()
		if is := d.After.Role(self) != roster.RoleNone; is == (d.Before.Role(self) != roster.RoleNone) {
			return
		} else if is {
			a.Transport.Mux.Handle(join.Header, desk.Serve)
			a.Transport.Mux.Handle(join.LeaveHeader, a.serveLeave)
			a.Transport.Mux.Handle(restoredHeader, a.serveSwap)
			a.Transport.Mux.Handle(handOverHeader, a.serveHandOver)
			return
		}
		for _, h := range []mux.Header{join.Header, join.LeaveHeader, restoredHeader, handOverHeader} {
			a.Transport.Mux.Handle(h, nil)
		}
	})
	if a.Site != nil {
		a.Tasks.Go(a.keepAdvertising)
	}
	a.Tasks.Go(a.callFormerHost)
	a.startSweeper()
	a.startUpkeep()
	return a
}

// As returns the Authority for the commands of a local user, whom the log then names.
func (a *Authority) As(user string) *Authority { return &Authority{a.Config, a.Tests, user} }

// Change implements Signer, by [ledger.Ledger.Change].
func (a *Authority) Change(command string, edit Edit) error {
	return a.Roster.Change(a.sign(command, roster.RoleFull, edit))
}

// enforce is Change by [ledger.Ledger.Enforce].
func (a *Authority) enforce(command string, edit Edit) error {
	return a.Roster.Enforce(a.sign(command, roster.RoleFull, edit))
}

func (a *Authority) sign(command string, needs roster.Role, edit Edit) ledger.Edit {
	return func(r *roster.Roster) (*roster.Roster, error) {
		if r.Role(a.Roster.Self()) < needs {
			return nil, MustBeFullAdmin(r, a.Roster.Self(), command)
		}
		if by := a.Roster.Superseded(); by != nil {
			return nil, Superseded(by)
		}
		if _, later := a.Transport.Servers.Cloned(); later {
			return nil, errLaterCopy
		}
		next, err := edit(r.As(a.user), a.Key)
		if err != nil || next.Head().Equal(r.Head()) {
			return r, err
		}
		return next.As(""), nil
	}
}

// MustBeFullAdmin refuses anyone but a full admin, and says where to run the command.
func MustBeFullAdmin(r *roster.Roster, self identity.ID, command string) error {
	who := "host"
	if r.Level() > roster.Level1 {
		who = "full admins"
	}
	if r.Role(self) != roster.RoleFull {
		return fmt.Errorf("only the session's %s can do that; run `tunneld %s` on %s", who, command, r.AdminNames(roster.RoleFull))
	}
	return nil
}
