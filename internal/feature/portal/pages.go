package portal

import (
	"cmp"
	"crypto/rand"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"tunneld/internal/base/quota"
	"tunneld/internal/base/web"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const callbackPath = "/callback"

//go:embed pages.html
var templateFile embed.FS

// templates are parsed at the first visit, so that a daemon without one pays nothing.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"relative": humanize.Time,
		"date":     func(t time.Time) string { return t.UTC().Format("2 January 2006, 15:04 UTC") },
	}).ParseFS(templateFile, "pages.html"))
})

// pages are all that the public can reach.
type pages struct {
	Config
	settings store.Portal
	attempts *jar[SignIn]
	sessions *jar[*session]

	requests, signIns quota.Rates[party]
	people            quota.Rates[string] // by subject
	adding            sync.Mutex          // so that no two slip under a limit together
}

// A session is a browser whose person has signed in.
type session struct {
	SignIn
	person roster.Person

	mu   sync.Mutex
	form string // in every form, and good for one change, so that a reload adds no second device
	done string // what the next list says first
}

// A view is what a template gets.
type view struct {
	Host, Gateway string
	User, Form    string // empty unless someone has signed in
	Data          any
}

// A refusal is a page that says why not.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

var (
	errTooMany   = refusal{http.StatusTooManyRequests, "That was too much at once. Wait a minute, and try again."}
	errSignedOut = refusal{http.StatusForbidden, "You are signed out, so nothing was changed. Sign in, and try again."}
	errStaleForm = refusal{http.StatusConflict, "That form is out of date, or was sent before. A key is shown only once: " +
		"if you have lost one, remove its device and add it again."}
	errNoAttempt = refusal{http.StatusBadRequest, "That sign-in took too long, or was begun in another browser. Try again."}
	errDeclined  = refusal{http.StatusForbidden, "The provider did not sign you in. Try again, or ask an admin."}
)

func newPages(cfg Config, settings store.Portal) http.Handler {
	p := &pages{
		Config: cfg, settings: settings,
		attempts: newJar[SignIn]("attempt", attemptLife, maxAttempts), sessions: newJar[*session]("session", sessionLife, maxSessions),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /style.css", web.Look)
	mux.Handle("GET /icon.svg", web.Look)
	mux.Handle("GET /{$}", p.page(p.home))
	mux.Handle("GET /sign-in", p.page(p.beginSignIn))
	mux.Handle("GET "+callbackPath, p.page(p.finishSignIn))
	mux.Handle("POST /sign-out", p.page(p.signOut))
	mux.Handle("GET /add", http.RedirectHandler("/", http.StatusSeeOther))
	mux.Handle("POST /add", p.page(p.change(p.add)))
	mux.Handle("POST /renew", p.page(p.change(p.renew)))
	mux.Handle("GET /remove", p.page(p.confirmRemoval))
	mux.Handle("POST /remove", p.page(p.change(p.remove)))
	ours := func(host string) bool { return strings.EqualFold(strings.TrimSuffix(host, ":443"), hostOf(settings)) }
	return web.Guard(ours, http.MaxBytesHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.requests.Allow(partyOf(r, settings.Proxy), requestPace, requestBurst) {
			mux.ServeHTTP(w, r)
		} else {
			http.Error(w, errTooMany.text, errTooMany.status)
		}
	}), maxForm))
}

// A visit is one request. Its session is nil unless someone has signed in.
type visit struct {
	*http.Request
	w       http.ResponseWriter
	session *session
}

func (p *pages) page(serve func(visit) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := visit{Request: r, w: w}
		v.session, _ = p.sessions.get(r)
		if err := serve(v); err != nil {
			why := p.explain(err)
			p.show(v, why.status, "refused", why.text)
		}
	})
}

// explain keeps from the public whatever was not written for it.
func (p *pages) explain(err error) refusal {
	sentence := func(err error) string { return "That did not work: " + strings.ReplaceAll(err.Error(), "`", "") + "." }
	if why, ok := errors.AsType[refusal](err); ok {
		return why
	}
	if denied, ok := errors.AsType[join.Denied](err); ok {
		return refusal{http.StatusForbidden, sentence(denied)}
	}
	if unable, ok := errors.AsType[join.Unable](err); ok {
		return refusal{http.StatusServiceUnavailable, sentence(unable)}
	}
	p.Log.Warn("the self-service page cannot do what a person asked", "err", err)
	return refusal{http.StatusServiceUnavailable, "The network cannot do that just now. Ask an admin, who finds the cause in the daemon's log."}
}

func (p *pages) show(v visit, status int, name string, data any) {
	shown := view{Host: hostnameOf(p.settings), Data: data}
	if s := v.session; s != nil {
		s.mu.Lock()
		shown.Gateway, shown.User, shown.Form = ledger.Me(p.Roster).Name, cmp.Or(s.person.User, "someone with no address"), s.form
		s.mu.Unlock()
	}
	web.Render(v.w, status, templates().Lookup(name), shown)
}

func (v visit) goHome() error {
	http.Redirect(v.w, v.Request, "/", http.StatusSeeOther)
	return nil
}

func (p *pages) beginSignIn(v visit) error {
	if !p.signIns.Allow(partyOf(v.Request, p.settings.Proxy), signInPace, signInBurst) {
		return errTooMany
	}
	attempt, err := p.SignIn(v.Context(), p.settings.URL+callbackPath)
	if err != nil {
		return err
	}
	p.attempts.put(v.w, attempt)
	link, _ := attempt.Link()
	http.Redirect(v.w, v.Request, link, http.StatusSeeOther)
	return nil
}

func (p *pages) finishSignIn(v visit) error {
	attempt, ok := p.attempts.get(v.Request)
	if !ok {
		return errNoAttempt
	}
	if _, state := attempt.Link(); v.FormValue("state") != state {
		return errNoAttempt // and an old tab, or another site's link, spoils nothing
	}
	if _, first := p.attempts.take(v.Request); !first {
		return errNoAttempt
	}
	if v.FormValue("code") == "" {
		return errDeclined
	}
	person, err := attempt.Finish(v.Context(), v.FormValue("code"))
	if err != nil {
		return err
	}
	if !p.people.Allow(person.Subject, personPace, personBurst) {
		return errTooMany
	}
	p.sessions.take(v.Request)
	p.sessions.put(v.w, &session{SignIn: attempt, person: person, form: rand.Text()})
	return v.goHome()
}

func (p *pages) signOut(v visit) error {
	p.sessions.take(v.Request)
	return v.goHome()
}

// change lets only a person who has signed in send a form, and not too often.
func (p *pages) change(serve func(visit) error) func(visit) error {
	return func(v visit) error {
		s, form := v.session, v.PostFormValue("form")
		if s == nil {
			return errSignedOut
		}
		if !s.spendForm(form) {
			return errStaleForm
		}
		if !p.people.Allow(s.person.Subject, personPace, personBurst) {
			return errTooMany
		}
		return serve(v)
	}
}

func (s *session) spendForm(form string) (fresh bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fresh = form == s.form; fresh {
		s.form = rand.Text()
	}
	return fresh
}

// swapNote replaces what the next list says first, and returns what that was.
func (s *session) swapNote(note string) (old string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, s.done = s.done, note
	return old
}
