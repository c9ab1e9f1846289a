package signin

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

// A team has a provider, two admins and a plain member. They only trade secrets.
type team struct {
	*rig.Session
	deputy, plain *rig.Member
	services      map[*rig.Member]*Service
}

func newTeam(t testing.TB) *team {
	s := rig.New(t)
	tm, everyone := &team{s, s.Join("deputy"), s.Join("plain"), map[*rig.Member]*Service{}}, rig.Conversations{}
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.AddAdmin(key, tm.deputy.ID, roster.RoleAdmit, time.Now())
	})
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSSO(key, roster.SSO{Issuer: "https://id.example", Lasts: time.Hour}, time.Now())
	})
	for _, m := range []*rig.Member{s.Host, tm.deputy} {
		everyone[m.ID] = new(control.Conversation)
		service, err := New(Config{Roster: m.Roster, Store: m.Store(), Mux: m.Mux, Control: everyone, HTTP: new(http.Client), Tasks: m.Tasks, Log: m.Log})
		require.NoError(t, err)
		m.Mux.Handle(secretsHeader, service.serveSecrets)
		tm.services[m] = service
	}
	tm.services[s.Host].secrets.setClient(store.Client{Secret: "hush"})
	return tm
}

func numbered(n int) (id identity.ID) {
	copy(id[:], fmt.Sprint(n))
	return id
}

func TestSecretsAreSentOnceAndInParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tm := newTeam(t)
		host, deputy := tm.services[tm.Host], tm.services[tm.deputy]
		for n := range 2*grantsAtOnce + 1 {
			host.secrets.keep(store.Grant{Member: numbered(n), Token: "first"})
		}
		require.NoError(t, deputy.call(t.Context(), tm.Host.ID))
		stored, err := deputy.Store.Secrets()
		require.NoError(t, err)
		assert.Len(t, stored.Grants, 2*grantsAtOnce+1)
		assert.Equal(t, "hush", stored.Client.Secret)

		used := stored.Grants[0]
		used.Token, used.Turn = "second", 1
		deputy.secrets.keep(used)
		news, _, _ := deputy.secrets.since(host.colleagues[tm.deputy.ID].heard, grantsAtOnce)
		assert.Equal(t, []store.Grant{used}, news.Grants)
		require.NoError(t, host.call(t.Context(), tm.deputy.ID))
		host.secrets.merge(stored)
		assert.Equal(t, "second", host.secrets.grants[used.Member].Token, "an older token replaces none")
	})
}

func TestOversizedSecretsAreRefused(t *testing.T) {
	long := strings.Repeat("x", maxSecret+1)
	for _, secrets := range []store.Secrets{
		{Client: store.Client{Secret: long}}, {Grants: []store.Grant{{Token: long}}}, {Grants: make([]store.Grant, grantsAtOnce+1)},
	} {
		_, err := decodeSecrets(encodeSecrets(secrets, 0, false))
		assert.ErrorIs(t, err, errMalformed)
	}
}

func TestAttemptsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		as := newAttempts(task.NewGroup(context.Background()))
		allowed := func(member bool) (n int) {
			for as.allow(identity.ID{}, member) {
				n++
			}
			return n
		}
		assert.Equal(t, []int{attemptBurst, renewalBurst}, []int{allowed(false), allowed(true)})
		time.Sleep(10 * time.Second)
		assert.Equal(t, []int{20, 1}, []int{allowed(false), allowed(true)})
		for n := range maxAttempts {
			as.open[numbered(n)] = new(attempt)
		}
		time.Sleep(10 * time.Second)
		assert.Equal(t, []int{0, 1}, []int{allowed(false), allowed(true)}, "strangers cannot keep a member from renewing")
	})
}

func TestARedirectStaysOnLoopback(t *testing.T) {
	for redirect, want := range map[string]bool{
		"http://127.0.0.1:6110/callback": true, "http://[::1]:80/": true, "http://localhost/": true,
		"": false, "http://127.0.0.1.example.net/": false, "http://127.0.0.1@example.net/": false, "app://127.0.0.1/": false,
	} {
		assert.Equal(t, want, onLoopback(redirect), redirect)
	}
}

// FuzzSecrets has an admin and a plain member say anything on a secrets stream.
func FuzzSecrets(f *testing.F) {
	tm := newTeam(f)
	grants := encodeSecrets(store.Secrets{Grants: []store.Grant{{Token: "token"}}}, 1, false)
	f.Add(slices.Concat(rig.Frame(f, &pb.SecretsHello{Run: 1, Checking: true}), rig.Frame(f, grants)))
	f.Fuzz(func(t *testing.T, input []byte) {
		output, _ := tm.plain.Ask(tm.Host, secretsHeader, input)
		require.Empty(t, output)
		_, _ = tm.deputy.Ask(tm.Host, secretsHeader, input)
		require.NoError(t, tm.services[tm.Host].secrets.save())
	})
}
