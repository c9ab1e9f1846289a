// Package portal is the self-service page, on which people sign in and look after their own
// devices: guests whose gateway is the admin that serves the page.
package portal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// A SignIn is one person's, and acts for nobody else. Of its errors, only a [join.Denied]
// or a [join.Unable] is shown to them.
type SignIn interface {
	// Link returns where the browser must go, and the state that it must bring back.
	Link() (link, state string)
	// Finish is called once, and the methods below only if it succeeds.
	Finish(ctx context.Context, code string) (roster.Person, error)
	Add(name string, key [32]byte) (roster.Member, error)
	Renew(device identity.ID) error
	Remove(device identity.ID) error
}

// A Gateway serves this machine's guests. public is its name, with or without a port.
type Gateway interface {
	Endpoint(ctx context.Context, public string) (hostPort string, notices []string, err error)
	// AddDevice returns the only copy of a new device's profile, and whether that leads to the internet.
	AddDevice(ctx context.Context, public string, exit bool, admit func(key [32]byte) (roster.Member, error)) (profile string, exits bool, err error)
	Online() map[identity.ID]bool
	Full() bool
}

// Config is what a Service needs.
type Config struct {
	Roster  ledger.View
	Store   *store.Store
	Gateway Gateway
	// SignIn begins one that ends at redirect.
	SignIn func(ctx context.Context, redirect string) (SignIn, error)
	// Exit returns the exit node that this machine has chosen, or zero.
	Exit   func() identity.ID
	Listen func(address string) (net.Listener, error)
	// HTTP is the way to a certificate authority.
	HTTP  *http.Client
	Tasks *task.Group
	Log   *slog.Logger
}

// A Service does nothing until it is opened.
type Service struct {
	Config
	changing sync.Mutex
	site     atomic.Pointer[site] // nil while the page is off
}

// Start serves the page if it was left on.
func Start(cfg Config) (*Service, error) {
	s := &Service{Config: cfg}
	prefs, err := cfg.Store.Prefs()
	if prefs.Portal.URL != "" {
		s.site.Store(startSite(cfg, prefs.Portal))
	}
	return s, err
}

// Open serves the page with these settings, or else goes on as before.
func (s *Service) Open(ctx context.Context, req api.PortalSettings) (api.Portal, error) {
	settings, err := complete(store.Portal(req))
	if err != nil {
		return api.Portal{}, api.Errorf(api.CodeInvalid, "%v", err)
	}
	if err := s.whyUnfit(); err != nil {
		return api.Portal{}, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	_, notices, err := s.Gateway.Endpoint(ctx, settings.Endpoint)
	if err != nil {
		return api.Portal{}, err
	}
	if old := s.site.Load(); old == nil || old.Portal != settings || old.state().trouble != nil {
		if err := s.replace(ctx, old, settings); err != nil {
			return api.Portal{}, fmt.Errorf("nothing was changed, because %w", err)
		}
	}
	described := s.Describe()
	if described.Notices = append(described.Notices, notices...); settings.Proxy && s.Port() != 0 {
		described.Notices = append(described.Notices, fmt.Sprintf("%s speaks plain HTTP, and carries private keys. Let nothing but the proxy reach it.", settings.Listen))
	}
	return described, nil
}

func (s *Service) replace(ctx context.Context, old *site, settings store.Portal) error {
	old.stop() // since the new one may want its port
	next := startSite(s.Config, settings)
	err := next.settle(ctx)
	if err == nil {
		err = s.Store.UpdatePrefs(func(p *store.Prefs) { p.Portal = settings })
	}
	if err != nil {
		if next.stop(); old == nil {
			return err
		}
		next = startSite(s.Config, old.Portal)
		_ = next.settle(ctx) // status tells
	}
	s.site.Store(next)
	return err
}

// Shut turns the page off, and keeps it so.
func (s *Service) Shut() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.Store.UpdatePrefs(func(p *store.Prefs) { p.Portal = store.Portal{} }); err != nil {
		return err
	}
	s.site.Swap(nil).stop()
	return nil
}

// Close frees the port.
func (s *Service) Close() error {
	s.changing.Lock()
	defer s.changing.Unlock()
	s.site.Load().stop()
	return nil
}

// Port returns the one at which other machines reach the page, or 0.
func (s *Service) Port() uint16 {
	site := s.site.Load()
	if site == nil {
		return 0
	}
	at, _ := parseListen(site.Listen) // it was checked when it was set
	if at.Addr().IsLoopback() {
		return 0
	}
	return at.Port()
}

// whyUnfit says why nobody can sign in at this machine, or is nil.
func (s *Service) whyUnfit() error {
	r := s.Roster.Current()
	if _, on := r.SSO(); !on {
		return errors.New("the self-service page needs sign-in; run `tunneld sso set` on a full admin")
	}
	if ledger.Role(s.Roster) == roster.RoleNone {
		return fmt.Errorf("only an admin can serve the self-service page; run `tunneld admins add %s --only admit` on %s",
			ledger.Me(s.Roster).Name, r.AdminNames(roster.RoleFull))
	}
	return nil
}

// Describe returns the page's settings, and how it fares.
func (s *Service) Describe() api.Portal {
	site := s.site.Load()
	if site == nil {
		return api.Portal{}
	}
	described, now := describe(site.Portal), site.state()
	described.Serving, described.CertExpires = now.serving, now.expires
	described.Notices = doctor.Notices(s.Check(context.Background()))
	return described
}

// DescribeDown describes the page of a machine that is down.
func DescribeDown(settings store.Portal) api.Portal {
	if settings.URL == "" {
		return api.Portal{}
	}
	described := describe(settings)
	described.Notices = []string{"The tunnel is down. The page comes back with `tunneld up`."}
	return described
}

func describe(settings store.Portal) api.Portal {
	return api.Portal{PortalSettings: api.PortalSettings(settings), Redirect: settings.URL + callbackPath}
}

// Report adds the page's trouble to a status.
func (s *Service) Report(ctx context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(s.Check(ctx))...)
}

// Check finds nothing while the page is off.
func (s *Service) Check(context.Context) []doctor.Finding {
	site := s.site.Load()
	if site == nil {
		return nil
	}
	const retrying = "The daemon keeps trying, and `sudo tunneld portal on` tries at once."
	var found doctor.Finding
	switch now, unfit := site.state(), s.whyUnfit(); {
	case unfit != nil:
		found = doctor.Warn(doctor.TopicPortal, "Or run `sudo tunneld portal off`.", "Nobody can sign in at %s: %v.", site.URL, unfit)
	case now.trouble != nil && now.serving:
		found = doctor.Warn(doctor.TopicPortal, retrying, "The certificate of the self-service page ends on %s, and %v.", now.expires.Local().Format(time.DateTime), now.trouble)
	case now.trouble != nil:
		found = doctor.Warn(doctor.TopicPortal, retrying, "The self-service page is not served, because %v.", now.trouble)
	case !now.serving:
		found = doctor.Warn(doctor.TopicPortal, "Look again in a moment.", "The self-service page is starting.")
	case s.Gateway.Full():
		found = doctor.Warn(doctor.TopicPortal, "Remove those that `tunneld members` shows as ended, or serve a page on another admin too.",
			"Nobody can add a device at %s, since this machine has as many guests as a gateway may.", site.URL)
	default:
		found = doctor.OK(doctor.TopicPortal, "The self-service page is served for %s.", site.URL)
	}
	return []doctor.Finding{found}
}
