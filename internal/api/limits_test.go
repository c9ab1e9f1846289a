//go:build unix

package api

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllUsersTogetherAreBounded(t *testing.T) {
	conns, streams := newCallers(), new(streamQuota)
	for uid := range maxStreams + 1 {
		require.Equal(t, uid < maxConns, conns.admit(new(net.UnixConn), uid))
		require.Equal(t, uid < maxStreams, streams.take(Caller{UID: uid}) == nil)
	}
	assert.NoError(t, streams.take(Caller{Owner: true}))
}

func TestOversizedHeadersAreRefused(t *testing.T) {
	l, client := listen(t, socketPath(t))
	serve(t, l)
	conn, err := net.Dial("unix", client.Socket)
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "POST /v1/echo HTTP/1.1\r\nHost: %s\r\n\r\n", strings.Repeat("x", 2*maxHeader))
	status, _ := bufio.NewReader(conn).ReadString('\n')
	assert.Contains(t, status, "431")
}

func FuzzRequests(f *testing.F) {
	f.Add(`{"invite": "x", "host": {"range": "10.1.0.0/16", "relay_limit": -1}}`)
	f.Add(`{"member": "a", "routes": ["exit", "10.0.0.0/8"], "port": 22, "ttl": 1, "data": "AA=="}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, req := range []any{
			new(UpRequest), new(InviteRequest), new(ConnectRequest), new(PingRequest), new(MemberRequest),
			new(ServerRequest), new(RestoreRequest), new(PolicyRequest), new(ExplainRequest), new(RouteRequest),
			new(DialRequest), new(SendRequest), new(ReceiveRequest),
		} {
			if err := decode(strings.NewReader(body), req); err != nil {
				assert.Equal(t, CodeInvalid, CodeOf(err))
			}
		}
	})
}
