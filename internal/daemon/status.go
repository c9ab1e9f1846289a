package daemon

import (
	"context"
	"fmt"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/feature/status"
)

func (d *daemon) status(ctx context.Context, _ api.None) (report api.Status, err error) {
	now := d.current()
	if now.node != nil {
		report = now.node.Status(ctx)
		report.State, report.Interface = api.StateUp, d.Interface
	} else if report, err = d.storedStatus(); err != nil {
		return report, err
	} else if err := d.reportRest(&report); err != nil {
		return report, err
	}
	if now.trouble != nil {
		reason := strings.TrimSuffix(now.trouble.Error(), ".")
		report.Notices = append(report.Notices, fmt.Sprintf("The daemon keeps trying to come up: %s.", reason))
	}
	if err := d.store.Unsaved(); err != nil {
		report.Notices = append(report.Notices, fmt.Sprintf("The latest roster is in force, but not yet saved: %v.", err))
	}
	d.reportMode(&report)
	d.reportSetup(&report)
	if text, fix := d.consoleTrouble(ctx); text != "" {
		report.Notices = append(report.Notices, text+" "+fix)
	}
	report.Ready = report.State == api.StateUp && d.whyNotReady(report) == nil
	if report.Peers == nil {
		report.Peers = []api.Peer{} // scripts get a list, never null
	}
	return report, nil
}

func (d *daemon) storedStatus() (api.Status, error) {
	key, stored, member, err := d.store.Membership()
	if err != nil || !member {
		return api.Status{State: api.StateNew}, err
	}
	if d.removed(key.ID(), stored) {
		return removedStatus(key.ID(), stored), nil
	}
	report := status.Describe(stored, key.ID())
	if err := d.superseded(); err != nil {
		report.Notices = append(report.Notices, fmt.Sprintf("This machine is no longer the host: %v.", err))
	}
	return report, nil
}
