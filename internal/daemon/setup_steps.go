package daemon

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/session/store"
)

// A setupStep does what one command would, and does no harm if that is done already.
type setupStep struct {
	what string
	take func(context.Context) error
}

func stepOf[Req, Resp any](what string, h handler[Req, Resp], req Req) setupStep {
	return setupStep{what, func(ctx context.Context) error {
		_, err := h(ctx, req)
		return err
	}}
}

func (d *daemon) setupSteps() []setupStep {
	steps := []setupStep{{"take back what an earlier set-up gave", d.retractSetup}}
	if d.Setup.ExitNode != "" {
		steps = append(steps, setupStep{"use the exit node", d.setUpExit})
	}
	for _, e := range d.Setup.Exposed {
		steps = append(steps, stepOf("expose port "+strconv.Itoa(int(e.Port)), d.editExposed(d.expose), e))
	}
	for _, req := range d.Setup.Routes {
		steps = append(steps, stepOf("offer "+req.Routes[0].String(), d.offerRoutes, req))
	}
	return steps
}

// setUpExit does not pick again if the daemon picks by itself already.
func (d *daemon) setUpExit(ctx context.Context) error {
	req := api.ExitNodeRequest{Member: d.Setup.ExitNode}
	prefs, err := d.store.Prefs()
	if err != nil || prefs.AutoExit && strings.EqualFold(req.Member, api.AutoExit) {
		return err
	}
	if strings.EqualFold(req.Member, "off") {
		req.Member = ""
	}
	_, err = change(d, d.setExitNode)(ctx, req)
	return err
}

// gives returns kept, with the choices of s in place of those that it has.
func (s Setup) gives(kept store.SetUp) store.SetUp {
	kept.Routes, kept.ExitNode, kept.Exposed = store.Routes{}, s.ExitNode != "", nil
	for _, req := range s.Routes {
		if route := req.Routes[0]; route.Exit {
			kept.Routes.Exit = true
		} else {
			kept.Routes.Prefixes = append(kept.Routes.Prefixes, cmp.Or(req.As, route.Network))
		}
	}
	for _, e := range s.Exposed {
		kept.Exposed = append(kept.Exposed, store.Exposure(e))
	}
	return kept
}

func givesAny(s store.SetUp) bool {
	return len(s.Routes.Prefixes) > 0 || s.Routes.Exit || s.ExitNode || len(s.Exposed) > 0
}

// retractSetup takes back what the last set-up gave and this one does not. What commands gave stays.
func (d *daemon) retractSetup(ctx context.Context) error {
	prefs, err := d.store.Prefs()
	was, now := prefs.SetUp, d.Setup.gives(prefs.SetUp)
	if err != nil || reflect.DeepEqual(was, now) {
		return err
	}
	err = errors.Join(d.retractPorts(ctx, was.Exposed, now.Exposed), d.retractRoutes(ctx, was.Routes, now.Routes, prefs.Offered))
	if err == nil && was.ExitNode && !now.ExitNode {
		_, err = change(d, d.setExitNode)(ctx, api.ExitNodeRequest{})
	}
	if err != nil {
		return err
	}
	return d.store.UpdatePrefs(func(p *store.Prefs) { p.SetUp = d.Setup.gives(p.SetUp) })
}

func (d *daemon) retractPorts(ctx context.Context, was, now []store.Exposure) (err error) {
	open, _ := d.listExposed(ctx, api.None{}) // none, on a machine with an interface
	for _, e := range slices.Concat(open.Ports, open.UDPPorts) {
		if err == nil && slices.Contains(was, store.Exposure(e)) && !slices.Contains(now, store.Exposure(e)) {
			_, err = d.editExposed(unexpose)(ctx, e)
		}
	}
	return err
}

func (d *daemon) retractRoutes(ctx context.Context, was, now, offered store.Routes) error {
	var stale []api.Destination
	if offered.Exit && was.Exit && !now.Exit {
		stale = append(stale, api.Destination{Exit: true})
	}
	for _, p := range offered.Prefixes {
		if slices.Contains(was.Prefixes, p) && !slices.Contains(now.Prefixes, p) {
			stale = append(stale, api.Destination{Network: p})
		}
	}
	if len(stale) == 0 {
		return nil
	}
	_, err := d.editRoutes(func(ctx context.Context, n *node.Node, req api.RouteRequest) error {
		return n.Routing.WithdrawRoutes(ctx, req.Routes)
	})(ctx, api.RouteRequest{Routes: stale})
	return err
}
