package websock

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func proxyUnder(environment string) (*url.URL, error) {
	proxy := ProxyFrom(func(name string) string {
		for setting := range strings.FieldsSeq(environment) {
			if value, ok := strings.CutPrefix(setting, name+"="); ok {
				return value
			}
		}
		return ""
	})
	if proxy == nil {
		return nil, nil
	}
	return proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: "meet.example:443"}})
}

func TestProxyFromTheEnvironment(t *testing.T) {
	for environment, want := range map[string]string{
		"HTTPS_PROXY=one:3128":                            "http://one:3128",
		"all_proxy=socks5h://me:p%23w@two:1080":           "socks5h://me:p%23w@two:1080",
		"ALL_PROXY=socks5://two https_proxy=https://one/": "https://one/",
		"ALL_PROXY=two NO_PROXY=other.example":            "http://two",
	} {
		got, err := proxyUnder(environment)
		require.NoError(t, err, environment)
		assert.Equal(t, want, got.String())
	}
	for _, environment := range []string{"", "HTTP_PROXY=one", "ALL_PROXY=two no_proxy=.example", "ALL_PROXY=socks4://two NO_PROXY=*"} {
		got, err := proxyUnder(environment)
		require.NoError(t, err, environment)
		assert.Nil(t, got, environment)
	}
	for environment, want := range map[string]string{
		"HTTPS_PROXY=http://me:secret%@one":   "HTTPS_PROXY is not",
		"HTTPS_PROXY=http://me:12#secret@one": "# as %23",
		"ALL_PROXY=me:secret/@two":            "ALL_PROXY is not",
		"ALL_PROXY=socks4://me:secret@two":    "socks5://",
	} {
		_, err := proxyUnder(environment)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzParseProxy(f *testing.F) {
	f.Add("socks5://me:secret@[::1]:1080")
	f.Fuzz(func(t *testing.T, text string) {
		if u, err := parseProxy("ALL_PROXY", text); err == nil {
			assert.NotEmpty(t, u.Hostname())
		}
	})
}
