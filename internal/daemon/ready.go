package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tunneld/internal/api"
)

// ready does not wait for the network, so a probe gets its answer at once.
func (d *daemon) ready(ctx context.Context, _ api.None) (api.None, error) {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	report, err := d.status(ended, api.None{})
	if err = cmp.Or(err, d.whyNotReady(report)); err != nil {
		return api.None{}, api.Errorf(api.CodeNotReady, "%v", err)
	}
	return api.None{}, nil
}

// whyNotReady returns nil if the tunnel works.
func (d *daemon) whyNotReady(report api.Status) error {
	switch exit := report.ExitNode; {
	case report.Waiting != "":
		return errors.New(report.Waiting)
	case report.State != api.StateUp:
		return d.whyDown(d.current())
	case report.Self.Inactive == api.InactivePending:
		return errors.New("this machine waits for an admin's approval")
	case report.Self.Inactive != "":
		return errors.New("this machine's access has ended")
	case !inTouch(report):
		return errors.New("no rendezvous and no member answers")
	case !d.setUp.holdsFor(report.Self.ID):
		return errors.New("the daemon is still applying its set-up")
	case exit != nil && exit.Problem != "":
		return fmt.Errorf("the internet is blocked: %s", exit.Problem)
	}
	return nil
}

// inTouch counts a host with no rendezvous, since it is for the others to call it.
func inTouch(report api.Status) bool {
	return report.Self.Host && len(report.Servers) == 0 ||
		slices.ContainsFunc(report.Servers, func(s api.Server) bool { return s.Connected }) ||
		slices.ContainsFunc(report.Peers, func(p api.Peer) bool { return p.Path == api.PathDirect || p.Path == api.PathRelay })
}

func (d *daemon) isReady(ctx context.Context) bool {
	_, err := d.ready(ctx, api.None{})
	return err == nil
}
