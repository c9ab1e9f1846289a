package daemon

import (
	"context"
	"fmt"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/node"
)

func (d *daemon) status(ctx context.Context, _ api.None) (status api.Status, err error) {
	now := d.current()
	if now.node != nil {
		status = now.node.Status(ctx)
		status.State, status.Interface = api.StateUp, d.Interface
	} else if status, err = d.storedStatus(); err != nil {
		return status, err
	} else if err := d.reportRest(&status); err != nil {
		return status, err
	}
	if now.trouble != nil {
		reason := strings.TrimSuffix(now.trouble.Error(), ".")
		status.Notices = append(status.Notices, fmt.Sprintf("The daemon keeps trying to come up: %s.", reason))
	}
	if err := d.store.Unsaved(); err != nil {
		status.Notices = append(status.Notices, fmt.Sprintf("The latest roster is in force, but not yet saved: %v.", err))
	}
	d.reportMode(&status)
	if status.Peers == nil {
		status.Peers = []api.Peer{} // scripts get a list, never null
	}
	return status, nil
}

func (d *daemon) storedStatus() (api.Status, error) {
	key, stored, member, err := d.store.Membership()
	if err != nil || !member {
		return api.Status{State: api.StateNew}, err
	}
	if d.removed(key.ID(), stored) {
		return removedStatus(key.ID(), stored), nil
	}
	status := node.Describe(stored, key.ID())
	status.State = api.StateDown
	return status, nil
}
