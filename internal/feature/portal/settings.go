package portal

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"tunneld/internal/machine/endpoint"
	"tunneld/internal/session/store"
)

const (
	usualDevices, maxDevices = 5, 50
	behindProxy              = "127.0.0.1:6111"
	httpsPort                = 443
)

// complete checks settings, fills in what they leave out, and spells the URL as browsers do.
func complete(s store.Portal) (store.Portal, error) {
	text := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s.URL)), "/")
	public, err := endpoint.Parse(strings.TrimPrefix(text, "https://"))
	if err != nil || strings.Contains(text, "://") && !strings.HasPrefix(text, "https://") {
		return s, fmt.Errorf("%.80q will not do as the page's address; write https://HOST or https://HOST:PORT, with no path", s.URL)
	}
	s.URL = "https://" + strings.TrimSuffix(public.WithDefault(httpsPort), fmt.Sprint(":", httpsPort))
	s.Endpoint, s.Devices = cmp.Or(s.Endpoint, public.Host), cmp.Or(s.Devices, usualDevices)
	if s.Proxy {
		s.Listen = cmp.Or(s.Listen, behindProxy)
	}
	s.Listen = cmp.Or(s.Listen, fmt.Sprint(":", cmp.Or(public.Port, httpsPort)))
	if at, err := parseListen(s.Listen); err != nil || at.Port() == 0 {
		return s, fmt.Errorf("--listen: %.80q is not IP:PORT or :PORT", s.Listen)
	}
	if s.Devices < 1 || s.Devices > maxDevices {
		return s, fmt.Errorf("--devices: a person may have from 1 to %d", maxDevices)
	}
	return s, checkSource(s, public.Host)
}

func checkSource(s store.Portal, host string) error {
	sources := 0
	for _, named := range []bool{s.ACME != "", s.CertFile+s.KeyFile != "", s.Proxy} {
		if named {
			sources++
		}
	}
	_, notAddress := netip.ParseAddr(host)
	switch directory, err := url.Parse(s.ACME); {
	case sources != 1:
		return errors.New("say where the certificate comes from, by one of --acme, --cert with --key, and --proxy")
	case s.CertFile+s.KeyFile != "" && (!filepath.IsAbs(s.CertFile) || !filepath.IsAbs(s.KeyFile)):
		return errors.New("--cert and --key go together, and each names a file")
	case s.ACME == "":
	case err != nil || directory.Scheme != "https":
		return fmt.Errorf("--acme-directory: %.80q is not an https address", s.ACME)
	case notAddress == nil:
		return errors.New("--acme needs a host name in the page's address, and not an IP address")
	}
	return nil
}

func parseListen(address string) (netip.AddrPort, error) {
	if strings.HasPrefix(address, ":") {
		address = "0.0.0.0" + address
	}
	return netip.ParseAddrPort(address)
}

// hostOf returns the host of a complete URL, with its port if that is not the usual one.
func hostOf(s store.Portal) string { return strings.TrimPrefix(s.URL, "https://") }

func hostnameOf(s store.Portal) string { return (&url.URL{Host: hostOf(s)}).Hostname() }
