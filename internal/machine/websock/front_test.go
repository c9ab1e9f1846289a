package websock

import (
	"context"
	"net/http"
	"net/netip"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
)

func TestAdvertisement(t *testing.T) {
	for _, c := range []struct{ values, hosts, fronts []string }{
		{[]string{"a.example:7000"}, []string{"a.example:7000"}, nil},
		{[]string{" HTTPS://A.example/ ", "wss://a.example:8443/v1/stream"}, []string{"a.example"}, []string{"a.example:443", "a.example:8443"}},
		{[]string{"https://[2001:db8::1]"}, []string{"2001:db8::1"}, []string{"[2001:db8::1]:443"}},
		{[]string{"https://cdn.example", "192.0.2.1"}, []string{"192.0.2.1"}, []string{"cdn.example:443"}},
	} {
		got, err := ParseAdvertisement(c.values)
		require.NoError(t, err)
		assert.Equal(t, Advertisement{c.hosts, c.fronts}, got)
	}
	for value, want := range map[string]string{
		"http://a.example":        "must start with https://",
		"https://a.example/vpn":   "leave the path out",
		"https://a.example:70000": "from 1 to 65535",
		"https://me@a.example":    "not a URL",
		"https://":                "not a URL",
	} {
		_, err := ParseAdvertisement([]string{value})
		assert.ErrorContains(t, err, want)
	}
}

func FuzzAdvertisement(f *testing.F) {
	f.Add("https://[::1]:443/v1/stream")
	f.Fuzz(func(t *testing.T, value string) {
		if a, err := ParseAdvertisement([]string{value}); err == nil {
			assert.Len(t, a.Hosts, 1)
		}
	})
}

func TestOnlyAProxyOnThisMachineIsBelieved(t *testing.T) {
	r := &http.Request{Header: http.Header{"X-Forwarded-For": {"192.0.2.1", "192.0.2.2, ::ffff:192.0.2.3"}}}
	client, ok := forwardedFor(r, netip.IPv6Loopback())
	assert.True(t, ok)
	assert.Equal(t, "192.0.2.3", client.String())
	_, ok = forwardedFor(r, netip.MustParseAddr("10.0.0.1"))
	assert.False(t, ok)
	_, ok = forwardedFor(&http.Request{}, netip.IPv6Loopback())
	assert.False(t, ok)
}

func TestClientsOfAReverseProxyAreLimitedApart(t *testing.T) {
	server, err := Listen(underlay.System(underlay.Options{}), "127.0.0.1:0")
	require.NoError(t, err)
	defer server.Close()
	seen := make(chan netip.Addr, 1)
	server.Start(func(c *Conn) {
		seen <- c.Remote().Addr()
		_, _, _, _ = c.Read(make([]byte, underlay.ReadSize))
	})
	open := func(client string) int {
		ws, response, err := websocket.Dial(context.Background(), "ws://"+server.listener.Addr().String()+path, //nolint:bodyclose // Dial owns it
			&websocket.DialOptions{HTTPHeader: http.Header{"X-Forwarded-For": {client}}})
		require.NotNil(t, response, err)
		if err == nil {
			t.Cleanup(func() { _ = ws.CloseNow() })
			assert.Equal(t, client, (<-seen).String())
		}
		return response.StatusCode
	}
	for range maxConnsPerSource {
		require.Equal(t, http.StatusSwitchingProtocols, open("192.0.2.1"))
	}
	assert.Equal(t, http.StatusTooManyRequests, open("192.0.2.1"))
	assert.Equal(t, http.StatusSwitchingProtocols, open("192.0.2.2"))
}
