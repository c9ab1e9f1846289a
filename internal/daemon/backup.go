package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/internal/store"
)

func (d *daemon) backup(context.Context, api.None) (api.Backup, error) {
	if _, err := d.hosted("backup"); err != nil {
		return api.Backup{}, err
	}
	b, err := d.store.Backup()
	if err != nil {
		return api.Backup{}, err
	}
	data, err := b.Encode()
	return api.Backup{Session: b.Roster.Session(), Members: b.Roster.Len(), Data: data}, err
}

func (d *daemon) restoreBackup(ctx context.Context, req api.RestoreRequest) (status api.Status, err error) {
	b, err := store.ParseBackup(req.Data)
	if err != nil {
		return status, err
	}
	if _, r, member, err := d.store.Membership(); err != nil {
		return status, err
	} else if member {
		return status, fmt.Errorf("this machine is already in a session (%s, hosted by %s), and nothing was changed; to give that up, run `tunneld leave` first",
			r.Session(), r.Host().Name)
	}
	// A name can follow the host to its new machine, and a bare address seldom does.
	if b.Options.Advertise = slices.DeleteFunc(b.Options.Advertise, isAddress); len(req.Advertise) > 0 {
		b.Options.Advertise = req.Advertise
	}
	if err = d.store.Restore(b, time.Now()); err == nil {
		err = d.ensureUp()
	}
	if err != nil {
		return status, errors.Join(err, d.store.Forget())
	}
	n := d.current().node
	hostAddrs, err := n.Advertise()
	if err != nil {
		return status, err
	}
	n.CallMembers()
	status, err = d.status(ctx, api.None{})
	status.Notices = restoreNotices(b.Roster, hostAddrs)
	return status, err
}

func isAddress(hostPort string) bool {
	_, bare := netip.ParseAddr(hostPort)
	_, withPort := netip.ParseAddrPort(hostPort)
	return bare == nil || withPort == nil
}

func restoreNotices(old *roster.Roster, hostAddrs []string) []string {
	notices := []string{
		"All earlier invites are revoked. Changes since the backup come back as members and servers connect.",
		"If the old host still runs, stop it with `tunneld leave --force`.",
	}
	if len(hostAddrs) == 0 {
		return notices
	}
	now := strings.Join(hostAddrs, ", ")
	if slices.Equal(old.HostAddrs(), hostAddrs) {
		return append(notices, fmt.Sprintf("Members look for the host at %s, which must lead to this machine.", now))
	}
	return append(notices, fmt.Sprintf("The host is now at %s. Members hear of that from an outside rendezvous, or from each other. "+
		"On one that stays offline, run `sudo tunneld connect %s %s`. With a DNS name in --advertise, the next move needs only a change of that name.",
		now, old.Host().Name, hostAddrs[0]))
}
