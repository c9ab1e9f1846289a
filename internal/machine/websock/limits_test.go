package websock

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/wire"
)

func TestConnectionsAreBoundedOverAllSources(t *testing.T) {
	l := limit(nil)
	for i := range maxConns + 1 {
		from := netip.AddrFrom4([4]byte{198, 18, 0, byte(i)})
		require.Equal(t, i < maxConns, l.admit(&countedConn{owner: l, remote: netip.AddrPortFrom(from, 1)}))
	}
}

func TestAQueuesFlowsAreBounded(t *testing.T) {
	q := newQueue()
	for i := range maxFlows + 1 {
		frame := append(wire.AppendRelayHeader(nil, wire.Tag{byte(i), byte(i >> 8)}), 0)
		q.push(frame, len(frame))
	}
	assert.Len(t, q.flows, maxFlows)
	assert.EqualValues(t, 1, q.dropped.Load())
}

func TestAnOversizedMessageEndsTheStream(t *testing.T) {
	simulate(t, func(w *world) {
		client := &http.Client{Transport: (&attempt{network: w.client}).transport()}
		ws, _, err := websocket.Dial(w.Context(), "wss://"+w.address+path, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // it is the stream
		require.NoError(w, err)
		defer func() { _ = ws.CloseNow() }()
		ws.SetReadLimit(-1)
		record := appendRecord(nil, make([]byte, 1000), 1000)
		_ = ws.Write(w.Context(), websocket.MessageBinary, bytes.Repeat(record, maxMessage/1000+1)) // it may be cut short
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		for err == nil {
			_, _, err = ws.Read(ctx)
		}
		assert.NoError(w, ctx.Err())
	})
}
