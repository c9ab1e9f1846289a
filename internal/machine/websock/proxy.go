package websock

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// ProxyFrom returns a [Dialer.Proxy] that obeys HTTPS_PROXY, or else ALL_PROXY,
// and NO_PROXY, in upper or lower case.
func ProxyFrom(getenv func(string) string) func(*http.Request) (*url.URL, error) {
	get := func(name string) string {
		return strings.TrimSpace(cmp.Or(getenv(name), getenv(strings.ToLower(name))))
	}
	name := "HTTPS_PROXY"
	if get(name) == "" {
		name = "ALL_PROXY"
	}
	text := get(name)
	if text == "" {
		return nil
	}
	// httpproxy is asked only whether to use the proxy. It would take a mistyped
	// URL for none, or its scheme for a host name.
	applies := (&httpproxy.Config{HTTPSProxy: "proxy", NoProxy: get("NO_PROXY")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) {
		if through, err := applies(r.URL); through == nil {
			return nil, err
		}
		return parseProxy(name, text)
	}
}

// parseProxy never quotes text, which may hold a password.
func parseProxy(name, text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.User == nil && strings.Contains(text, "@"):
		return nil, fmt.Errorf("the daemon's %s is not a proxy's URL such as http://NAME:PASSWORD@HOST:PORT; "+
			"in a password, write %% as %%25, # as %%23, / as %%2F and ? as %%3F", name)
	case !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme):
		return nil, fmt.Errorf("the daemon's %s names a kind of proxy that tunneld cannot use; give an http://, https:// or socks5:// URL", name)
	}
	return u, nil
}
