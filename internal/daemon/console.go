package daemon

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/feature/console"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/machine/userspace"
	"tunneld/internal/node"
	"tunneld/internal/session/ledger"
	"tunneld/policy"
)

// A consolePlace is where in the tunnel the console is served.
type consolePlace struct {
	mu      sync.Mutex
	node    *node.Node // nil for nowhere
	at      netip.AddrPort
	trouble error
}

func (d *daemon) handleConsole(l *api.Listener) {
	d.console = console.New(console.Config{Socket: d.Socket, Run: d.RunCommand, Program: d.Program, Log: d.Log})
	api.GetSelf.Handle(l, d.self)
	api.OpenConsole.Handle(l, func(ctx context.Context, req api.ConsoleRequest) (api.ConsoleLink, error) {
		link, err := d.console.Open(api.CallingUser(ctx), req.Port)
		if !l.MayChange(ctx) { // a link must not outlast an operator who was dismissed during this call
			d.console.Shut()
			return api.ConsoleLink{}, api.Errorf(api.CodeDenied, "permission denied: you are no longer the operator")
		}
		if at, trouble := d.consolePlace.get(); at.IsValid() && trouble == nil {
			link.Inside = fmt.Sprintf("http://%s/", at)
		}
		api.NoteChange(ctx, err == nil)
		return link, err
	})
	api.CloseConsole.Handle(l, func(ctx context.Context, _ api.None) (api.None, error) {
		api.NoteChange(ctx, d.console.Shut())
		return api.None{}, nil
	})
}

func (d *daemon) self(context.Context, api.None) (api.Self, error) {
	if n := d.current().node; n != nil {
		self := status.Self(n.Roster.Current(), n.Roster.Self())
		self.State = api.StateUp
		return self, nil
	}
	key, stored, member, err := d.store.Membership()
	switch {
	case err != nil || !member:
		return api.Self{State: api.StateNew}, err
	case d.removed(key.ID(), stored):
		return api.Self{State: api.StateRemoved}, nil
	}
	return status.Self(stored, key.ID()), nil
}

func (p *consolePlace) get() (netip.AddrPort, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.at, p.trouble
}

// placeConsole serves the console at the running node's address if the settings say so, and otherwise stops.
func (d *daemon) placeConsole() {
	n, p := d.current().node, &d.consolePlace
	if !settings.Console.Of(d.settings()) {
		n = nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if n == p.node && p.trouble == nil {
		return
	}
	d.console.ServeInside(nil)
	if p.node, p.at, p.trouble = n, (netip.AddrPort{}), nil; n == nil {
		return
	}
	p.at = netip.AddrPortFrom(ledger.Me(n.Roster).IPv4, policy.ConsolePort)
	var listener net.Listener
	if stack := d.Machine.Stack; stack != nil {
		listener, p.trouble = stack.Listen(userspace.FamilyOf(p.at.Addr()), p.at.Port())
	} else {
		listener, p.trouble = d.Machine.ListenInterface(d.Interface, p.at) // where the filter vouches for each source
	}
	if p.trouble == nil {
		d.console.ServeInside(listener)
	}
}

// consoleTrouble says why nobody can use the console that was asked for, if so.
func (d *daemon) consoleTrouble(ctx context.Context) (text, fix string) {
	at, trouble := d.consolePlace.get()
	if !at.IsValid() {
		return "", ""
	}
	if trouble != nil {
		return fmt.Sprintf("The console cannot be served inside the tunnel: %v.", trouble), "Free the port, and run `sudo tunneld set --console` again."
	}
	if self, _ := d.self(ctx, api.None{}); self.Admin != api.AdminFull {
		return "Only a full admin serves the console inside the tunnel.", "Run `sudo tunneld set --console=false`."
	}
	if n := d.current().node; n != nil {
		if who, err := n.Access.Who(api.WhoRequest{To: at.Addr().String(), Port: "console"}); err == nil && len(who.Grants) == 0 {
			return "The console is served inside the tunnel, but the policy names nobody for it.", "Add a rule to this machine with `ports = [\"console\"]`."
		}
	}
	return "", ""
}

func (d *daemon) checkConsole(ctx context.Context) []doctor.Finding {
	if text, fix := d.consoleTrouble(ctx); text != "" {
		return []doctor.Finding{doctor.Warn(doctor.Topic(api.TopicConsole), fix, "%s", text)}
	}
	return nil
}
