package console

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/netutil"

	"tunneld/internal/api"
	"tunneld/internal/base/web"
)

// inside is the console's door in the tunnel, where an address proves who is calling.
type inside struct {
	mu     sync.Mutex
	server *http.Server
}

// ServeInside serves the members that the policy names on listener, in place of any earlier one. It may be nil.
func (c *Console) ServeInside(listener net.Listener) {
	in := &c.inside
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.server != nil {
		in.server.Close()
	}
	if in.server = nil; listener == nil {
		return
	}
	server := web.NewServer(http.HandlerFunc(c.admitMember), c.cfg.Log)
	in.server = server
	c.tasks.Go(func(context.Context) { _ = server.Serve(netutil.LimitListener(listener, maxConns)) }) // until it is closed
}

// admitMember asks about each request, so that a change of the policy holds at once.
func (c *Console) admitMember(w http.ResponseWriter, r *http.Request) {
	client := api.Client{Socket: c.cfg.Socket}
	self, err := api.GetSelf.Call(r.Context(), client, api.None{})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	names := []string{self.IPv4.String(), self.Name, self.Name + "." + self.Domain}
	ours := func(host string) bool {
		return slices.Contains(names, strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), "."))
	}
	web.Guard(ours, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		if who, why := identify(r.Context(), client, self, from.Addr().Unmap()); why != "" {
			refuse(w, r, why)
		} else {
			c.serve(w, r, who)
		}
	})).ServeHTTP(w, r)
}

// identify returns the visitor at an address, or why there may be none.
func identify(ctx context.Context, client api.Client, self api.Self, from netip.Addr) (who visitor, why string) {
	member, err := api.WhoIs.Call(ctx, client, api.WhoIsRequest{Address: from.String()})
	switch {
	case err != nil:
		return who, fmt.Sprintf("The console is only for members, and %s is none.", from)
	case member.ID == self.ID: // as is any user of this machine, and whatever it forwards
		return who, "On this machine, and through a forwarded port, the console needs a link. Run `sudo tunneld console` here."
	}
	verdict, err := api.ExplainPolicy.Call(ctx, client, api.ExplainRequest{From: from.String(), To: self.IPv4.String(), Port: "console"})
	switch {
	case err != nil || !verdict.Allowed:
		return who, fmt.Sprintf("The policy does not name %s for this console. An admin can add a rule with `ports = [\"console\"]`.", member.Name)
	case self.Admin != api.AdminFull:
		return who, "This machine is no full admin, so it serves no console."
	case member.User != "":
		return visitor{name: member.User + " at " + member.Name}, ""
	}
	return visitor{name: member.Name}, ""
}
