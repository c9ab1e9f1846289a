package proxy

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/base/splice"
)

func TestPlainHTTP(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Host, r.RequestURI, " ", len(body), r.Header["Proxy-Authorization"], r.Header["X-Forwarded-For"], r.Header["Cookie"])
	}))
	defer site.Close()
	config := telling
	config.Password = "sesame"
	config.Dial = func(ctx context.Context, host string, port uint16) (splice.Conn, error) {
		if port != 80 {
			return dialTeller(ctx, host, port)
		}
		return net.DialTCP("tcp", nil, site.Listener.Addr().(*net.TCPAddr))
	}
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("", "sesame"), Host: start(t, config).String()})}
	defer transport.CloseIdleConnections()
	for address, want := range map[string]string{
		"nas/a%2Fb?c;d": "200 nas/a%2Fb?c;d 100000 [] [] [a=b]",
		"[fd00::1]/":    "200 [fd00::1]/ 100000 [] [] [a=b]",
		"denied:81":     "403 denied: denied by policy\n",
		"refused:81":    "502 refused: connection refused\n",
		"nas:65536":     "502 \"nas:65536\" has no port from 1 to 65535\n",
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address, strings.NewReader(strings.Repeat("x", 100_000)))
		require.NoError(t, err)
		request.Header.Set("Cookie", "a=b")
		response, err := transport.RoundTrip(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		response.Body.Close()
		assert.Equal(t, want, fmt.Sprintf("%d %s", response.StatusCode, body))
	}
}
