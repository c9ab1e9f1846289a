//go:build linux

package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/certs"
	"tunneld/internal/testing/idp"
	"tunneld/internal/testing/lab"
)

const portalName = "www.example"

// A pebble is Let's Encrypt's certificate authority for tests.
type pebble struct {
	*lab.Host
	directory, certFile string
}

// startPebble has it find portalName at an address.
func startPebble(t *testing.T, h *lab.Host, page netip.Addr) pebble {
	serveLAN(h, page)
	certFile, keyFile := certs.Write(t, h.Dir, h.Addr.String(), time.Hour)
	config := filepath.Join(h.Dir, "pebble.json")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `{"pebble": {"listenAddress": ":14000", "managementListenAddress": ":15000",
		"certificate": %q, "privateKey": %q, "tlsPort": 443}}`, certFile, keyFile), 0o600))
	h.Env = append(h.Env, "PEBBLE_VA_NOSLEEP=1", "PEBBLE_WFE_NONCEREJECT=0")
	process := h.Command("pebble", "-config", config).Start()
	process.Await("pebble to listen", func() bool { return strings.Contains(h.Run("ss", "-ltn"), ":14000 ") })
	return pebble{h, fmt.Sprintf("https://%s:14000/dir", h.Addr), certFile}
}

// issued returns the certificate of the page, which must be one that p signed.
func (p pebble) issued(t *testing.T, page netip.Addr) *x509.Certificate {
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(p.Run("curl", "-sS", "--noproxy", "*", "--cacert", p.certFile, fmt.Sprintf("https://%s:15000/roots/0", p.Addr)))))
	conn, err := p.Dial(netip.AddrPortFrom(page, 443))
	require.NoError(t, err)
	secured := tls.Client(conn, &tls.Config{ServerName: portalName, RootCAs: roots})
	defer secured.Close()
	require.NoError(t, secured.HandshakeContext(t.Context()))
	return secured.ConnectionState().PeerCertificates[0]
}

func signInAtPortal(b *lab.Browser, user string) {
	b.Click("#sign-in")
	b.Type("#username", user)
	b.Type("#password", idp.Password)
	b.Click("button[type=submit]")
	b.Await("h1", "Your devices")
}

// download saves the profile that the page shows, and returns to the list.
func download(t *testing.T, l *lab.Lab, b *lab.Browser) string {
	b.Click("#download")
	file := filepath.Join(b.Downloads, "tunneld.conf")
	var profile []byte
	l.Await("the download", func() bool {
		profile, _ = os.ReadFile(file)
		return len(profile) > 0
	})
	require.NoError(t, os.Remove(file))
	b.Click("#back")
	b.Await("h1", "Your devices")
	return string(profile)
}

func isOnline(n *lab.Node, name string) (online, listed bool) {
	for _, m := range lab.JSON[api.Members](n.Host, "members").Members {
		if m.Name == name {
			return m.Online, true
		}
	}
	return false, false
}

func TestAPersonConnectsDevicesOnTheSelfServicePage(t *testing.T) {
	l := newLab(t)
	at, machine, door := l.Host("provider", lab.Public), l.Host("server", lab.Public), &lab.Node{Host: l.Host("door", lab.Public)}
	provider := idp.Zitadel(t, idp.Options{Listener: at.Listen(443), Addr: at.Addr, Redirects: []string{"https://" + portalName + "/callback"}, ClientSecret: "hush"})
	provider.SetPerson(ann)
	authority := startPebble(t, l.Host("authority", lab.Public), door.Addr)
	for _, h := range []*lab.Host{machine, door.Host} {
		h.Env = append(h.Env, "SSL_CERT_FILE="+provider.CertFile, "SSL_CERT_DIR="+authority.Dir)
	}
	session := machine.Boot().HostSession()
	server := session.Host
	door = session.Join(door.Host)
	on := []string{"portal", "on", "https://" + portalName, "--acme", "--acme-directory", authority.directory, "--endpoint", door.Addr.String()}
	assertRefused(t, door.Tunneld(on...), "needs sign-in")
	server.Tunneld("sso", "set", "--issuer", provider.Issuer, "--client-id", idp.ClientID, "--allow", ann, "--client-secret-file", "-").Input("hush\n").Must()
	server.Tunneld("admins", "add", "door", "--only", "admit").Must()
	printer := netip.MustParseAddr("172.30.0.1")
	server.IP("addr add %s/32 dev lo", printer)
	for router, route := range map[*lab.Node]string{server: "172.30.0.0/24", door: "exit"} {
		router.Tunneld("routes", "offer", route).Must()
		server.Tunneld("routes", "approve", router.Name, route).Must()
	}
	l.Await("door to get the client's secret", func() bool { return strings.Contains(door.Tunneld("doctor", "--json").Try().Stdout, "The provider") })

	assertRefused(t, door.Tunneld(append(on, "--listen", ":8443")...), "nothing was changed.*failed to connect.*port 443")
	assert.Contains(t, door.Tunneld(on...).Must(), "https://"+portalName+"/callback")
	certificate := authority.issued(t, door.Addr)

	laptop := l.Host("laptop", lab.Home)
	b := laptop.Browser("--ignore-certificate-errors", "--no-proxy-server", fmt.Sprintf("--host-resolver-rules=MAP %s %s", portalName, door.Addr))
	b.Open("https://" + portalName)
	signInAtPortal(b, ann)
	b.Type("[name=name]", "Laptop")
	b.Click("#add")
	b.Await("main", "the gateway door, which sees their traffic")
	l.Await("the server to see it offline", func() bool {
		online, listed := isOnline(server, "ann-laptop")
		return listed && !online
	})
	one := startPhone(t, laptop, download(t, l, b))
	one.AwaitPing(printer)
	writeConf(one.Host, "nameserver "+one.field("DNS")[0]+"\nsearch "+one.field("DNS")[1]+"\n")
	awaitName(l, one.Host, "server", server.Self.IPv4)
	l.Await("the server to see it online", func() bool {
		online, _ := isOnline(server, "ann-laptop")
		return online
	})
	assert.Contains(t, server.Tunneld("whois", one.Self.IPv4.String()).Must(), ann)

	b.Type("[name=name]", "phone")
	b.Click("[name=exit]")
	b.Click("#add")
	two, site := startPhone(t, l.Host("phone", lab.Home), download(t, l, b)), l.Host("site", lab.Public)
	two.AwaitPing(site.Addr)
	web := site.Listen(80)
	assert.Equal(t, door.Addr, seenFrom(t, two.Host, web, site.Addr))
	door.Tunneld("routes", "withdraw", "exit").Must()
	server.Tunneld("routes", "offer", "exit").Must()
	server.Tunneld("routes", "approve", "server", "exit").Must()
	l.Await("door to choose an exit", func() bool { return door.Tunneld("exit-node", "server").Try().Status == 0 })
	two.AwaitPing(site.Addr)
	assert.Equal(t, server.Addr, seenFrom(t, two.Host, web, site.Addr))
	b.Await("#device-ann-laptop", "Online")
	b.Click("#device-ann-phone a")
	b.Await("h1", "Remove")
	b.Click("#remove")
	b.Await("main", "ann-phone is removed")
	l.Await("the phone to be cut off", func() bool { return !two.Ping(site.Addr) })
	assert.Empty(t, b.Faults())

	provider.Disable(ann)
	door.Restart()
	l.Await("the page to come back", func() bool { return lab.JSON[api.Portal](door.Host, "portal").Serving })
	assert.True(t, certificate.Equal(authority.issued(t, door.Addr)), "the authority was asked again")
	if server.Self.ID.Compare(door.Self.ID) < 0 {
		server.Restart() // the admin with the lower key makes the checks, and does so when it starts
	}
	l.Await("the laptop's access to end", func() bool { return strings.Contains(server.Tunneld("members", "--json").Must(), "self-service page") })
	assert.False(t, one.Ping(printer))

	provider.SetPerson(ann)
	b.Click("#device-ann-laptop button")
	b.Await("main", "You are signed out")
	signInAtPortal(b, ann)
	b.Await("#device-ann-laptop", "needs renewing")
	b.Click("#device-ann-laptop button")
	b.Await("main", "ann-laptop is renewed")
	one.AwaitPing(printer)

	state, err := os.ReadFile(filepath.Join(door.StateDir(), "state.db"))
	require.NoError(t, err)
	assertLacksKey(t, append(state, door.Daemon.Log()...), one)
	door.Tunneld("portal", "off").Must()
	assert.NotContains(t, door.Run("ss", "-ltn"), ":443 ")
	assert.True(t, one.Ping(printer))
}
