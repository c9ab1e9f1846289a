package daemon

import (
	"net/http"
	"net/url"
	"strconv"

	"tunneld/internal/machine/websock"
)

// wayOut is the machine's proxy, unless that is the daemon's own. A shell in
// which ALL_PROXY leads apps into the session may also have started the daemon.
func (d *daemon) wayOut(r *http.Request) (*url.URL, error) {
	if d.Machine.Proxy == nil {
		return nil, nil
	}
	proxy, err := d.Machine.Proxy(r)
	if proxy != nil && websock.OnLoopback(proxy.Host) && proxy.Port() == strconv.Itoa(int(d.proxyAddress().Port())) {
		return nil, nil
	}
	return proxy, err
}
