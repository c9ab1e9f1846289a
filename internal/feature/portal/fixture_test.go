package portal

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/join"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/rig"
)

const (
	address = "https://vpn.example"
	secret  = "PrivateKey = hush"
)

// A company has a real roster, a provider whose codes are people's addresses, and a gateway that carries nothing.
type company struct {
	*rig.Session
	t       *testing.T
	invite  identity.ID
	cfg     Config
	handler http.Handler
	broken  bool
}

func newCompany(t *testing.T) *company {
	c := &company{Session: rig.New(t), t: t, invite: identity.NewKey().ID()}
	c.Must(func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		if r, err = r.Raise(key, time.Now()); err == nil {
			r, err = r.AddInvite(key, roster.Invite{Key: c.invite, Uses: 1000, SignIn: true}, time.Now())
		}
		require.NoError(t, err)
		return r.SetSSO(key, roster.SSO{Issuer: "https://id.example"}, time.Now())
	})
	c.cfg = Config{
		Roster: c.Host.Roster, Gateway: c, Exit: func() identity.ID { return identity.ID{} }, Tasks: c.Host.Tasks, Log: c.Host.Log,
		SignIn: func(context.Context, string) (SignIn, error) { return &signIn{company: c, state: rand.Text()}, nil },
	}
	c.handler = newPages(c.cfg, store.Portal{URL: address, Devices: 2})
	return c
}

func (*company) Endpoint(_ context.Context, public string) (string, []string, error) {
	return public, nil, nil
}
func (*company) Online() map[identity.ID]bool { return nil }
func (*company) Full() bool                   { return false }

func (c *company) AddDevice(_ context.Context, _ string, exit bool, admit func([32]byte) (roster.Member, error)) (string, bool, error) {
	if c.broken {
		return "", false, errors.New("the disk at /srv is full")
	}
	_, err := admit(identity.NewKey().ID())
	return secret, exit, err
}

type signIn struct {
	*company
	state  string
	person roster.Person
}

func (s *signIn) Link() (link, state string) { return "https://id.example/?state=" + s.state, s.state }

func (s *signIn) Finish(_ context.Context, code string) (roster.Person, error) {
	if !strings.HasSuffix(code, "@example.com") {
		return s.person, join.Denied(code + " is not allowed")
	}
	s.person = roster.Person{User: code, Subject: "id " + code, Expires: time.Now().Add(time.Hour)}
	return s.person, nil
}

func (s *signIn) Add(name string, key [32]byte) (m roster.Member, err error) {
	err = s.Change("", func(r *roster.Roster, admin identity.Key) (*roster.Roster, error) {
		r, m, err = r.AdmitJoiner(admin, roster.Joiner{ID: roster.GuestID(key), Name: name, Invite: s.invite, Person: s.person, Device: &key}, time.Now())
		return r, err
	})
	return m, err
}

func (s *signIn) Renew(id identity.ID) error {
	return s.Change("", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetPerson(key, id, s.person, time.Now())
	})
}

func (s *signIn) Remove(id identity.ID) error {
	return s.Change("", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.Remove(key, id, roster.ReasonLeft, time.Now())
	})
}

// A browser keeps cookies for ever, and follows no redirect.
type browser struct {
	*company
	cookies map[string]*http.Cookie
	header  http.Header
}

func (c *company) browser() *browser { return &browser{c, map[string]*http.Cookie{}, http.Header{}} }

func (b *browser) do(method, path string, form url.Values) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, address+path, strings.NewReader(form.Encode()))
	r.Header = b.header.Clone()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, cookie := range b.cookies {
		r.AddCookie(cookie)
	}
	w := httptest.NewRecorder()
	b.handler.ServeHTTP(w, r)
	for _, cookie := range (&http.Response{Header: w.Header()}).Cookies() {
		b.cookies[cookie.Name] = cookie
	}
	return w
}

func (b *browser) get(path string) *httptest.ResponseRecorder { return b.do(http.MethodGet, path, nil) }

func (b *browser) home() string { return b.get("/").Body.String() }

// begin returns where the provider would send the browser back to.
func (b *browser) begin(user string) (callback string) {
	_, query, _ := strings.Cut(b.get("/sign-in").Header().Get("Location"), "?")
	return "/callback?" + query + "&code=" + url.QueryEscape(user)
}

func (c *company) signedIn(user string) *browser {
	b := c.browser()
	require.Equal(c.t, http.StatusSeeOther, b.get(b.begin(user)).Code)
	return b
}

// form has what the list's forms have, and one more field.
func (b *browser) form(name, value string) url.Values {
	token := regexp.MustCompile(`name="form" value="(\w+)"`).FindStringSubmatch(b.home())
	require.NotNil(b.t, token)
	return url.Values{"form": {token[1]}, name: {value}}
}

func (b *browser) post(path, name, value string) *httptest.ResponseRecorder {
	return b.do(http.MethodPost, path, b.form(name, value))
}

func (c *company) idOf(name string) string {
	m, ok := c.Host.Roster.Current().ByName(name)
	require.True(c.t, ok, name)
	return m.ID.String()
}
