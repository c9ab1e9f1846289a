package websock

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// An Advertisement says where others reach a server.
type Advertisement struct {
	// Hosts are names or addresses, perhaps with ports: those that were given, or
	// else those of the URLs.
	Hosts []string
	// Fronts are the host:port of each URL, where a reverse proxy takes streams.
	Fronts []string
}

// ParseAdvertisement sorts the values of --advertise. It checks only the URLs.
func ParseAdvertisement(values []string) (a Advertisement, err error) {
	var frontHosts []string
	for _, value := range values {
		if !strings.Contains(value, "://") {
			a.Hosts = append(a.Hosts, value)
			continue
		}
		host, port, err := parseFront(value)
		if err != nil {
			return a, err
		}
		a.Fronts = append(a.Fronts, net.JoinHostPort(host, port))
		if !slices.Contains(frontHosts, host) {
			frontHosts = append(frontHosts, host)
		}
	}
	if len(a.Hosts) == 0 {
		a.Hosts = frontHosts
	}
	return a, nil
}

// parseFront takes only what a host:port can stand for, since rosters hold no more.
func parseFront(text string) (host, port string, err error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", "", fmt.Errorf("%.80q is not a URL of the form https://HOST or https://HOST:PORT", text)
	}
	port = cmp.Or(u.Port(), "443")
	switch number, err := strconv.ParseUint(port, 10, 16); {
	case err != nil || number == 0:
		return "", "", fmt.Errorf("the port in %.80q is not a number from 1 to 65535", text)
	case u.Scheme != "https" && u.Scheme != "wss":
		return "", "", fmt.Errorf("members speak only HTTPS to a web server, so %.80q must start with https://; the web server may pass it on as plain HTTP", text)
	case !slices.Contains([]string{"", "/", path}, u.Path):
		return "", "", fmt.Errorf("members always ask for %s, so leave the path out of %.80q, and have the web server pass that one on", path, text)
	}
	return strings.ToLower(u.Hostname()), port, nil
}

// OnLoopback reports whether only this machine can reach a host:port.
func OnLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

// Warning says if a server that listens at a TCP address has nothing in front of
// it, though it needs that.
func (a Advertisement) Warning(listen string) string {
	if len(a.Fronts) > 0 || !OnLoopback(listen) {
		return ""
	}
	return fmt.Sprintf("Members whose UDP is blocked cannot reach %s, which is on loopback. "+
		"If a web server passes requests to it, give that server's URL, as in --advertise https://meet.example.com.", listen)
}

// forwardedFor returns the client that a reverse proxy on this machine names.
// Only the last entry is the proxy's own word; the others came from the client.
func forwardedFor(r *http.Request, peer netip.Addr) (netip.Addr, bool) {
	chain := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
	client, err := netip.ParseAddr(strings.TrimSpace(chain[strings.LastIndexByte(chain, ',')+1:]))
	return client.Unmap().WithZone(""), err == nil && peer.IsLoopback()
}
