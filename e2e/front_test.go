//go:build linux

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

// nginxConfig is the one in docs/servers.md, beside a site, and with no workers.
const nginxConfig = `
daemon off; master_process off; pid nginx.pid; events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	server {
		listen 443 ssl;
		ssl_certificate site.pem; ssl_certificate_key site.pem;
		location / { return 200 "the site"; }
		location = /v1/stream {
			proxy_pass %s://127.0.0.1:8443;
			proxy_http_version 1.1;
			proxy_set_header Upgrade $http_upgrade;
			proxy_set_header Connection upgrade;
			proxy_set_header X-Forwarded-For $remote_addr;
		}
	}
}`

func awaitPort443(h *lab.Host, p *lab.Process) {
	p.Await("port 443 to open", func() bool { return h.Run("ss", "-Hltn", "sport", "443") != "" })
}

// startNginx passes streams from port 443 to 8443 on loopback, by http or https.
func startNginx(t *testing.T, h *lab.Host, scheme string) {
	t.Helper()
	withDebian(t) // skips if there is no nginx
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), key.Public(), key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	site := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	require.NoError(t, os.WriteFile(filepath.Join(h.Dir, "site.pem"), site, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(h.Dir, "nginx.conf"), fmt.Appendf(nil, nginxConfig, scheme), 0o600))
	require.NoError(t, os.Mkdir(filepath.Join(h.Dir, "tmp"), 0o700))
	nginx, err := filepath.Abs("../bin/debian/usr/sbin/nginx")
	require.NoError(t, err)
	awaitPort443(h, h.Command(nginx, "-p", h.Dir, "-c", "nginx.conf", "-e", "stderr", "-g", "user root;").Start())
}

func behindNginx(h *lab.Host) []string {
	return []string{"--listen-tcp", "127.0.0.1:8443", "--advertise", "https://" + h.Addr.String()}
}

// assertServesBothWays has one member come through nginx, and one by UDP.
func assertServesBothWays(t *testing.T, l *lab.Lab, session *lab.Session, server *lab.Host, release lab.Release) {
	t.Helper()
	a, b := session.Join(l.Host("a", lab.Web).Running(release)), session.Join(l.Host("b", lab.Home).Running(release))
	a.AwaitPing(b.Self.IPv4)
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)
	assert.Equal(t, netip.AddrPortFrom(server.Addr, 443).String(), a.Status().Servers[0].Address)
	assert.Equal(t, netip.AddrPortFrom(server.Addr, 6108).String(), b.Status().Servers[0].Address)
}

func TestHostBehindNginx(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			l := newLab(t)
			server := l.Host("server", lab.Public).Boot()
			startNginx(t, server.Host, scheme)
			assert.Contains(t, server.Up("--host", "--listen-tcp", "127.0.0.1:8443").Reach, "--advertise https://")

			invite := server.Up(append([]string{"--host"}, behindNginx(server.Host)...)...)
			assert.NotContains(t, invite.Reach, "8443")
			server.Restart()
			assertServesBothWays(t, l, &lab.Session{Host: server, Invite: invite.Text}, server.Host, lab.Today)
		})
	}
}

func TestRendezvousBehindNginx(t *testing.T) {
	for _, release := range append([]lab.Release{lab.Today}, lab.Releases...) {
		t.Run("nodes"+string(release), func(t *testing.T) {
			l := newLab(t)
			server, host := l.Host("server", lab.Public), l.Host("host", lab.Web).Running(release).Boot()
			startNginx(t, server, "http")
			_, locator := server.Rendezvous(behindNginx(server)...)
			assertServesBothWays(t, l, host.HostSession("--rendezvous", locator), server, release)
		})
	}
}

func TestURLNeedsTheBuiltInRendezvous(t *testing.T) {
	n := newLab(t).Host("host", lab.Public).Boot()
	assertUpRefused(t, n, "URL.*built-in", "--host", "--direct", "--advertise", "https://meet.example")
}
