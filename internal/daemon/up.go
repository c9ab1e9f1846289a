package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/node"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

func (d *daemon) up(ctx context.Context, req api.UpRequest) (api.UpResult, error) {
	return d.upWith(ctx, req, nil)
}

// upWith is up with a step of a sign-in, which may be nil.
func (d *daemon) upWith(ctx context.Context, req api.UpRequest, step *join.SignIn) (result api.UpResult, err error) {
	if req.Host != nil && req.Invite != "" {
		return result, api.Errorf(api.CodeInvalid, "a machine either hosts a session or joins one, not both")
	}
	firstInvite := req.FirstInvite
	if firstInvite.Uses == 0 && firstInvite.TTL == 0 {
		firstInvite = api.DefaultFirstInvite
	}
	if err := checkInvite(firstInvite); err != nil {
		return result, err
	}
	key, stored, member, err := d.store.Membership()
	if err != nil {
		return result, err
	}
	if member && d.removed(key.ID(), stored) && (req.Host != nil || req.Invite != "") {
		member = false // a new membership replaces the lost one
		// Its block goes by its key, and could never be lifted afterwards.
		if err := d.dropExitNode(); err != nil {
			return result, err
		}
	}
	if !member {
		if err := d.Setup.complete(ctx, &req); err != nil {
			return result, err
		}
	}
	var notices []string
	if member && req.Host != nil && stored.Host().ID == key.ID() && stored.Role(key.ID()) != roster.RoleFull {
		req.Host = nil
		notices = append(notices, fmt.Sprintf("This machine is no longer an admin, so --host and its options do nothing. For an invite, run `tunneld invite` on %s.",
			stored.AdminNames(roster.RoleFull)))
	}
	if member {
		err = d.upAgain(ctx, req, key.ID(), stored)
		notices = append(notices, d.unheeded(req, key.ID(), stored)...)
	} else {
		err = d.upFirst(ctx, req, step)
	}
	if err != nil {
		return result, err
	}
	if req.Host != nil && !req.NoInvite {
		fresh, err := createInvite(ctx, d.current().node, firstInvite)
		if err != nil {
			return result, fmt.Errorf("the session is up, but `tunneld invite` must be run for an invite: %w", err)
		}
		result.Invite = &fresh
	}
	result.Status, err = d.status(ctx, api.None{})
	if !member {
		notices = append(d.renamed(req, result.Self.Name), inheritedOffer(d.current().node)...)
	}
	result.Notices = append(result.Notices, notices...)
	return result, err
}

// upFirst hosts or joins.
func (d *daemon) upFirst(ctx context.Context, req api.UpRequest, step *join.SignIn) error {
	if req.Host == nil && req.Invite == "" {
		return errNoSession
	}
	if err := d.preflight(); err != nil {
		return err
	}
	// Stored first, so that a crash cannot leave a new member down. Without a
	// membership it has no effect.
	if err := d.remember(true); err != nil {
		return err
	}
	n, err := d.hostOrJoin(ctx, req, step)
	if err != nil {
		return err
	}
	d.started(n)
	return nil
}

func (d *daemon) hostOrJoin(ctx context.Context, req api.UpRequest, step *join.SignIn) (*node.Node, error) {
	name, err := wishedName(req)
	if err != nil {
		return nil, err
	}
	if req.Host != nil && d.Ephemeral {
		return nil, errEphemeralHost
	}
	if req.Host != nil {
		return node.Host(ctx, d.nodeConfig(), name, store.Hosting(*req.Host))
	}
	inv, err := invite.Parse(req.Invite)
	if err != nil {
		return nil, err
	}
	return d.join(ctx, inv, name, join.Credentials{Token: req.Token, SignIn: step})
}

// upAgain brings a member up, unless it is up already.
func (d *daemon) upAgain(ctx context.Context, req api.UpRequest, self identity.ID, stored *roster.Roster) error {
	if err := d.checkSameSession(req, self, stored); err != nil {
		return err
	}
	if err := d.appeal(ctx); err != nil {
		return err
	}
	if req.Host == nil {
		return d.ensureUp()
	}
	if err := d.rehost(*req.Host); err != nil || len(req.Host.Rendezvous) == 0 {
		return err
	}
	return d.current().node.Authority.AddServers(ctx, req.Host.Rendezvous)
}

// rehost restarts a host under new addresses or a new relay limit, or else leaves it as it was.
// It is how a session that began on a LAN is opened to the world.
func (d *daemon) rehost(asked api.HostOptions) error {
	before, err := d.store.Prefs()
	if err != nil {
		return err
	}
	if before.Host == nil {
		return d.ensureUp()
	}
	options := *before.Host
	if len(asked.Advertise) > 0 {
		options.Advertise = asked.Advertise
	}
	options.ListenTCP = cmp.Or(asked.ListenTCP, options.ListenTCP)
	options.RelayLimit = cmp.Or(asked.RelayLimit, options.RelayLimit)
	if reflect.DeepEqual(options, *before.Host) {
		return d.ensureUp()
	}
	if err := d.rememberHosting(&options); err != nil {
		return err
	}
	wasUp := d.current().node != nil
	if wasUp {
		err = d.stop()
	}
	if err == nil {
		err = d.ensureUp()
	}
	if err != nil {
		err = errors.Join(err, d.rememberHosting(before.Host))
		if wasUp {
			err = errors.Join(err, d.ensureUp())
		}
	}
	return err
}

func (d *daemon) rememberHosting(options *store.Hosting) error {
	return d.store.UpdatePrefs(func(p *store.Prefs) { p.Host = options })
}

func (d *daemon) ensureUp() error {
	if d.current().node != nil {
		return nil
	}
	n, err := d.resume()
	if err != nil {
		return err
	}
	if err := d.remember(true); err != nil {
		return errors.Join(err, n.Close())
	}
	d.started(n)
	return nil
}

func (d *daemon) checkSameSession(req api.UpRequest, self identity.ID, stored *roster.Roster) error {
	host := stored.Host()
	if req.Host != nil && host.ID != self && stored.Role(self) == roster.RoleFull {
		return errors.New("this machine is an admin of a session that another founded, and nothing was changed; " +
			"plain `tunneld up` resumes it, and `tunneld invite` makes an invite")
	}
	same := req.Host == nil || host.ID == self
	if req.Invite != "" {
		inv, err := invite.Parse(req.Invite)
		if err != nil {
			return err
		}
		same = inv.Host == host.ID
	}
	if same {
		return nil
	}
	return fmt.Errorf("this machine is already in another session (%s, %s), and nothing was changed; "+
		"plain `tunneld up` resumes that one, and with --instance NAME it can be in both",
		stored.Session(), runBy(stored))
}

// runBy tells a session from others, in a sentence.
func runBy(r *roster.Roster) string {
	if r.Role(r.Host().ID) == roster.RoleFull {
		return "hosted by " + r.Host().Name
	}
	return "run by " + r.AdminNames(roster.RoleFull)
}

// unheeded names the parts of a member's request that only count the first time.
func (d *daemon) unheeded(req api.UpRequest, self identity.ID, stored *roster.Roster) (notices []string) {
	if me, ok := stored.Member(self); ok && req.Name != "" && !strings.EqualFold(req.Name, me.Name) {
		notices = append(notices, fmt.Sprintf("This machine keeps the name %s: --name counts only when it first hosts or joins.", me.Name))
	}
	prefs, err := d.store.Prefs()
	if err != nil || req.Host == nil || prefs.Host == nil {
		return notices
	}
	if asked, kept := req.Host, prefs.Host; asked.Direct && !kept.Direct || asked.Range.IsValid() && asked.Range != stored.Range4() {
		notices = append(notices, "The session keeps its settings: --direct and --range count only when it is created.")
	}
	return notices
}
