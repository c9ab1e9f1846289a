package portal

import (
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/certs"
)

func TestSettingsAreCompletedOrRefused(t *testing.T) {
	for _, text := range []string{address, " HTTPS://VPN.example:443/ ", "vpn.example"} {
		got, err := complete(store.Portal{URL: text, Proxy: true})
		require.NoError(t, err)
		assert.Equal(t, store.Portal{URL: address, Listen: behindProxy, Endpoint: "vpn.example", Devices: usualDevices, Proxy: true}, got)
	}
	got, err := complete(store.Portal{URL: "https://[2001:db8::1]:8443", CertFile: "/c", KeyFile: "/k"})
	require.NoError(t, err)
	assert.Equal(t, "https://[2001:db8::1]:8443 :8443 2001:db8::1", got.URL+" "+got.Listen+" "+hostnameOf(got))
	for want, settings := range map[string]store.Portal{
		"write https://":   {URL: "http://vpn.example", Proxy: true},
		"no path":          {URL: address + "/vpn", Proxy: true},
		"say where":        {URL: address},
		"by one of":        {URL: address, Proxy: true, ACME: "https://ca.example"},
		"go together":      {URL: address, CertFile: "/c"},
		"not an https":     {URL: address, ACME: "http://ca.example"},
		"not an IP":        {URL: "https://192.0.2.1", ACME: "https://ca.example"},
		"--listen":         {URL: address, Proxy: true, Listen: "8080"},
		"from 1 to 50":     {URL: address, Proxy: true, Devices: maxDevices + 1},
		"--devices: a per": {URL: address, Proxy: true, Devices: -1},
	} {
		_, err := complete(settings)
		assert.ErrorContains(t, err, want)
	}
}

// An idleListener is one that nobody calls.
type idleListener struct {
	net.Listener
	closed chan struct{}
	once   sync.Once
}

func (l *idleListener) Accept() (net.Conn, error) {
	<-l.closed
	return nil, net.ErrClosed
}

func (l *idleListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func TestThePageOutlastsARestartABusyPortAndItsCertificate(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		var busy atomic.Bool
		c.cfg.Store, c.cfg.Listen = c.Host.Store(), func(string) (net.Listener, error) {
			if busy.Load() {
				return nil, errors.New("the port is in use")
			}
			return &idleListener{closed: make(chan struct{})}, nil
		}
		s, err := Start(c.cfg)
		require.NoError(t, err)
		after := func(d time.Duration) string {
			time.Sleep(d + tendEvery + time.Second)
			return strings.Join(s.Describe().Notices, "")
		}
		dir, settings := t.TempDir(), api.PortalSettings{URL: address}
		settings.CertFile, settings.KeyFile = certs.Write(t, dir, "vpn.example", time.Hour)
		first, err := s.Open(t.Context(), settings)
		require.NoError(t, err)

		wrong := settings
		wrong.URL = "https://other.example"
		_, err = s.Open(t.Context(), wrong)
		require.ErrorContains(t, err, "not other.example")
		assert.Equal(t, first, s.Describe())

		require.NoError(t, s.Close())
		busy.Store(true)
		s, err = Start(c.cfg)
		require.NoError(t, err)
		assert.Contains(t, after(0), "not served, because it cannot listen at :443")
		busy.Store(false)
		assert.Empty(t, after(0))
		assert.Contains(t, after(55*time.Minute), "nothing has renewed")

		require.NoError(t, os.WriteFile(settings.KeyFile, []byte("half written"), 0o600))
		assert.Contains(t, after(0), "in PEM")
		assert.True(t, s.Describe().Serving)
		assert.Contains(t, after(5*time.Minute), "not served")
		certs.Write(t, dir, "vpn.example", time.Hour)
		assert.Empty(t, after(0))
		assert.True(t, s.Describe().CertExpires.After(first.CertExpires))

		require.NoError(t, s.Shut())
		s, err = Start(c.cfg)
		require.NoError(t, err)
		assert.Zero(t, s.Describe())
	})
}

func TestOnlyAnAdminServesThePage(t *testing.T) {
	c := newCompany(t)
	c.cfg.Roster = c.Join("laptop").Roster
	_, err := (&Service{Config: c.cfg}).Open(t.Context(), api.PortalSettings{URL: address, Proxy: true})
	assert.ErrorContains(t, err, "admins add laptop --only admit")
}
