package daemon

import (
	"context"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/names"
	"tunneld/internal/node"
)

func (d *daemon) handleNames(l *api.Listener) {
	api.GetDNS.Handle(l, d.getDNS)
	api.AddDNSRecord.Handle(l, d.changeDNS((*names.Service).AddRecord))
	api.AddDNSForward.Handle(l, d.changeDNS((*names.Service).AddForward))
	api.RemoveDNS.Handle(l, d.changeDNS((*names.Service).Remove))
	api.SetDNSDomain.Handle(l, d.changeDNS((*names.Service).SetDomain))
}

func (d *daemon) getDNS(context.Context, api.None) (api.DNS, error) {
	if n := d.current().node; n != nil {
		return n.Names.List(), nil
	}
	_, r, err := d.membership()
	if err != nil {
		return api.DNS{}, err
	}
	return names.List(r), nil
}

type dnsCommand func(*names.Service, context.Context, access.Raiser, api.DNSRequest) (api.DNS, error)

func (d *daemon) changeDNS(command dnsCommand) handler[api.DNSRequest, api.DNS] {
	return change(d, withNode(d, func(ctx context.Context, n *node.Node, req api.DNSRequest) (api.DNS, error) {
		return command(n.Names, ctx, asCaller(ctx, n), req)
	}))
}

// restoreNames undoes what a killed daemon left in the resolver. No node may be up.
func (d *daemon) restoreNames() error {
	if d.Machine.Resolver == nil {
		return nil
	}
	return d.Machine.Resolver.Restore()
}

// tidyNames follows the first attempt to come up. A machine that is still trying
// to reach its exit node keeps the resolver as it is, and so leaks no lookups.
func (d *daemon) tidyNames(hasExit bool) {
	if now := d.current(); now.node != nil || now.trouble != nil && hasExit {
		return
	}
	if err := d.restoreNames(); err != nil {
		d.Log.Warn("the resolver still names this daemon", "reason", err)
	}
}
