package idp

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const glewlwydConfig = `
bind_address="127.0.0.1"
port=%[1]d
external_url=%[2]q
login_url="login.html"
api_prefix="api"
log_mode="console"
log_level="ERROR"
admin_scope="g_admin"
profile_scope="g_profile"
user_module_path="%[3]s/user"
client_module_path="%[3]s/client"
user_auth_scheme_module_path="%[3]s/scheme"
plugin_module_path="%[3]s/plugin"
hash_algorithm="SHA512"
database={ type="sqlite3"; path="db" }
`

var glewlwydScopes = []string{"openid", "email", "profile"}

type object = map[string]any

// Glewlwyd starts Debian's glewlwyd, as scripts/unpack left it, behind a proxy
// for TLS. It calls no address verified, and sends no ID token with a refresh.
func Glewlwyd(t testing.TB, o Options) *Server {
	t.Helper()
	root := unpacked(t)
	return start(t, o, func(s *Server) {
		backend := runGlewlwyd(t, root, s.origin)
		g := &glewlwyd{admin: s.browser(), known: map[string]bool{}}
		s.Issuer, s.product = s.origin+"/api/oidc", g
		s.handler = httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: backend})
		g.configure(o)
	})
}

func unpacked(t testing.TB) string {
	t.Helper()
	module, err := exec.Command("go", "env", "GOMOD").Output()
	require.NoError(t, err)
	root := filepath.Join(filepath.Dir(string(module)), "bin/debian/glewlwyd")
	if _, err := os.Stat(root); err != nil {
		const advice = "run scripts/unpack on Debian to test against glewlwyd"
		require.Empty(t, os.Getenv("CI"), advice)
		t.Skip(advice)
	}
	return root
}

// runGlewlwyd returns the address at which it serves until the test ends.
func runGlewlwyd(t testing.TB, root, origin string) string {
	t.Helper()
	dir := t.TempDir()
	libraries, err := filepath.Glob(root + "/usr/lib/*-linux-*")
	require.NoError(t, err)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), root+"/usr/bin/"+name, args...)
		cmd.Dir, cmd.Env = dir, []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":")}
		cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
		return cmd
	}
	schema := root + "/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3"
	require.NoError(t, command("sqlite3", "db", "PRAGMA synchronous=OFF", fmt.Sprintf(".read %q", schema)).Run())

	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	addr := free.Addr().(*net.TCPAddr)
	config := fmt.Appendf(nil, glewlwydConfig, addr.Port, origin, root+"/usr/lib/glewlwyd")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "conf"), config, 0o600))
	require.NoError(t, free.Close())

	server := command("glewlwyd", "--config-file=conf")
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the end of t.Context has killed it
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr.String())
		return err == nil && conn.Close() == nil
	}, time.Minute, 20*time.Millisecond, "glewlwyd does not listen")
	return addr.String()
}

type glewlwyd struct {
	admin *browser
	known map[string]bool // by address
}

// call makes a request of the API that glewlwyd's own pages use.
func (b *browser) call(method, path string, body object) answer {
	b.t.Helper()
	text, err := json.Marshal(body)
	require.NoError(b.t, err)
	got := b.do(method, b.origin+"/api"+path, "application/json", string(text))
	require.Equal(b.t, http.StatusOK, got.status, "%s %s: %s", method, path, got.body)
	return got
}

func (g *glewlwyd) configure(o Options) {
	b := g.admin
	b.t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(b.t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(b.t, err)

	b.call(http.MethodPost, "/auth/", object{"username": "admin", "password": "password"}) // as in a new database
	for _, scope := range glewlwydScopes[1:] {
		b.call(http.MethodPost, "/scope/", object{"name": scope, "password_required": true, "scheme": object{}})
	}
	b.call(http.MethodPut, "/mod/user/database", object{"module": "database", "name": "database", "order_rank": 0, "parameters": object{
		"use-glewlwyd-connection": true,
		"data-format":             object{"groups": object{"multiple": true, "read": true, "write": true}},
	}})
	b.call(http.MethodPut, "/mod/user/database/reset", nil)
	b.call(http.MethodPost, "/mod/plugin/", object{"module": "oidc", "name": "oidc", "parameters": object{
		"iss":                           b.Issuer,
		"jwt-type":                      "rsa",
		"jwt-key-size":                  "256",
		"key":                           toPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)),
		"cert":                          toPEM("PUBLIC KEY", public),
		"jwks-show":                     true,
		"access-token-duration":         3600, // without which userinfo takes each for expired
		"subject-type":                  "public",
		"allowed-scope":                 glewlwydScopes,
		"auth-type-code-enabled":        true,
		"auth-type-refresh-enabled":     true,
		"auth-type-device-enabled":      true,
		"device-authorization-interval": 1,
		"pkce-allowed":                  true,
		"email-claim":                   "mandatory",
		"claims":                        []object{{"name": "groups", "user-property": "groups", "type": "string", "mandatory": true}},
	}})
	client := object{
		"client_id": ClientID, "enabled": true, "scope": []string{},
		"redirect_uri":       append([]string{}, o.Redirects...),
		"authorization_type": []string{"code", "refresh_token", "device_authorization"},
	}
	if o.ClientSecret != "" {
		client["confidential"], client["client_secret"] = true, o.ClientSecret
		client["token_endpoint_auth_method"] = []string{"client_secret_basic"}
	}
	b.call(http.MethodPost, "/client/", client)
}

// disable deletes, because glewlwyd honours the tokens of a user who is only disabled.
func (g *glewlwyd) disable(address string) {
	g.admin.t.Helper()
	g.admin.call(http.MethodDelete, "/user/"+address, nil)
	delete(g.known, address)
}

func (g *glewlwyd) setPerson(address string, groups []string) {
	g.admin.t.Helper()
	method, path := http.MethodPost, "/user/"
	if g.known[address] {
		method, path = http.MethodPut, path+address
	}
	g.known[address] = true
	g.admin.call(method, path, object{
		"username": address, "email": address, "password": Password, "enabled": true,
		"scope": glewlwydScopes, "groups": append([]string{}, groups...),
	})
}

func (g *glewlwyd) signIn(b *browser, link *url.URL, address string) answer {
	b.t.Helper()
	b.call(http.MethodPost, "/auth/", object{"username": address, "password": Password})
	b.call(http.MethodPut, "/auth/grant/"+ClientID, object{"scope": strings.Join(glewlwydScopes, " ")})
	return b.get(link.String() + "&g_continue")
}
