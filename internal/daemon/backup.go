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
	"tunneld/internal/machine/websock"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

func (d *daemon) backup(context.Context, api.None) (api.Backup, error) {
	if _, err := d.hosted("backup"); err != nil {
		return api.Backup{}, err
	}
	b, err := d.store.Backup()
	if err != nil {
		return api.Backup{}, err
	}
	dropped, err := b.Fit(store.MaxBackup)
	if err != nil {
		return api.Backup{}, err
	}
	data, err := b.Encode()
	return api.Backup{Session: b.Roster.Session(), Members: b.Roster.Len(), Data: data, EventsLeftOut: dropped}, err
}

func (d *daemon) restoreBackup(ctx context.Context, req api.RestoreRequest) (report api.Status, err error) {
	b, err := store.ParseBackup(req.Data)
	if err != nil {
		return report, err
	}
	key, r, member, err := d.store.Membership()
	if err != nil {
		return report, err
	}
	takingBack := member && key.ID() == b.Key.ID() && d.superseded() != nil && d.current().node == nil
	if takingBack { // what this machine has is at least as new
		if b.Roster, err = r.Merge(key, b.Roster.Since(roster.Head{}), time.Now()); err != nil {
			return report, err
		}
	} else if member {
		return report, fmt.Errorf("this machine is already in a session (%s, %s), and nothing was changed; to give that up, run `tunneld leave` first",
			r.Session(), runBy(r))
	}
	if len(req.Advertise) > 0 && b.Key.ID() != b.Roster.Host().ID {
		return report, errors.New("--advertise is for the host, and this is the backup of another admin; leave it out")
	}
	// A name can follow the host to its new machine, and a bare address seldom does.
	if !takingBack {
		b.Options.Advertise = slices.DeleteFunc(b.Options.Advertise, isAddress)
	}
	if len(req.Advertise) > 0 {
		b.Options.Advertise = req.Advertise
	}
	if err = d.store.Restore(b, time.Now()); err == nil {
		err = d.ensureUp()
	}
	if err != nil && !takingBack {
		err = errors.Join(err, d.store.Forget())
	}
	if err != nil {
		return report, err
	}
	hostAddrs, err := d.current().node.Authority.TakeOver(b.Roster)
	if err != nil {
		return report, err
	}
	report, err = d.status(ctx, api.None{})
	report.Notices = restoreNotices(b.Roster, hostAddrs)
	return report, err
}

// superseded says that another machine has become the host in this one's place, if one has.
func (d *daemon) superseded() error {
	if prefs, _ := d.store.Prefs(); prefs.Superseded != nil { // a damaged store shows elsewhere
		return authority.Superseded(prefs.Superseded)
	}
	return nil
}

// CheckBackup says what restoring b would do. It needs no daemon, and changes nothing.
func CheckBackup(ctx context.Context, machine Machine, b store.Backup) (check api.BackupCheck, err error) {
	r := b.Roster
	check = api.BackupCheck{Session: r.Session(), Host: describeKey(r, b.Key.ID()).Name, Members: r.Len(), OpenInvites: len(r.OpenInvites(time.Now()))}
	for event := range r.History(roster.Head{}) {
		check.Changed = event.Time
	}
	state, err := authority.ProbeHost(ctx, machine.Network, machine.Proxy, b.Key, r)
	check.HostState = api.HostState(state)
	return check, errors.Join(err, ctx.Err())
}

func isAddress(advertised string) bool {
	hostPort := advertised
	if a, err := websock.ParseAdvertisement([]string{advertised}); err == nil {
		hostPort = a.Hosts[0]
	}
	_, bare := netip.ParseAddr(hostPort)
	_, withPort := netip.ParseAddrPort(hostPort)
	return bare == nil || withPort == nil
}

func restoreNotices(old *roster.Roster, hostAddrs []string) []string {
	notices := []string{
		"All earlier invites are revoked. Changes since the backup come back as members and servers connect.",
		"If the old machine still runs, it steps down once it hears of this. Run `tunneld leave --force` there.",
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
