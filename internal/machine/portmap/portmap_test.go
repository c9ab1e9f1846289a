package portmap

import (
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/testing/simnet"
)

const description = `<root><device><deviceList><device><serviceList><service>
<serviceType>urn:schemas-upnp-org:service:WANIPConnection:1</serviceType><controlURL>%s</controlURL>
</service></serviceList></device></deviceList></device></root>`

// A gateway is a simulated router that speaks PCP, or an awkward UPnP that has
// port 6107 taken and grants only permanent leases.
type gateway struct {
	t            *testing.T
	host, client *simnet.Host
	outside      netip.Addr

	mu       sync.Mutex
	mapped   bool
	requests int
}

func simulate(t *testing.T, outside string, test func(*testing.T, *gateway)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		lan := simnet.New(1).Router("lan", simnet.Home)
		test(t, &gateway{t: t, host: lan.Host("gateway"), client: lan.Host("client"), outside: netip.MustParseAddr(outside)})
	})
}

func (g *gateway) start() *Mapper {
	m := Start(Config{
		Network: g.client, Port: 6107, Mapped: func(netip.AddrPort) {}, Log: slog.New(slog.DiscardHandler),
		Route: func() Route { return Route{g.host.Addr(), g.client.Addr()} },
	})
	g.t.Cleanup(m.Close)
	return m
}

func (g *gateway) set(mapped bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mapped = mapped
	g.requests++
}

func (g *gateway) after(d time.Duration) (mapped bool, requests int) {
	time.Sleep(d)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.mapped, g.requests
}

func (g *gateway) isMappedAfter(d time.Duration) bool {
	mapped, _ := g.after(d)
	return mapped
}

func (g *gateway) serve(port uint16, answer func([]byte) []byte) underlay.Conn {
	conn, err := g.host.Listen(port)
	require.NoError(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	go func() {
		for b := make([]byte, underlay.ReadSize); ; {
			n, _, from, err := conn.Read(b)
			if err != nil {
				return
			}
			if reply := answer(b[:n]); reply != nil {
				_ = conn.Write(reply, len(reply), from)
			}
		}
	}()
	return conn
}

func (g *gateway) speakPCP() underlay.Conn {
	return g.serve(controlPort, func(b []byte) []byte {
		if b[0] != pcpVersion {
			return nil
		}
		if b[1] == pcpMap {
			g.set(readSeconds(b[4:]) > 0)
			outside := g.outside.As16()
			copy(b[44:], outside[:])
		}
		b[1] |= replyBit
		binary.BigEndian.PutUint32(b[8:], 1000)
		return b
	})
}

func (g *gateway) speakUPnP(description string) {
	g.serve(ssdpPort, func([]byte) []byte {
		return fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nLOCATION: http://%s:5000/\r\n\r\n", g.host.Addr())
	})
	listener, err := g.host.ListenTCP(":5000")
	require.NoError(g.t, err)
	server := &http.Server{ReadHeaderTimeout: time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, description)
			return
		}
		fmt.Fprintf(w, `<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body>%s</Body></Envelope>`, g.act(r.Body))
	})}
	go func() { _ = server.Serve(listener) }()
	g.t.Cleanup(func() { server.Close() })
}

func (g *gateway) act(body io.Reader) string {
	const fault = "<Fault><detail><UPnPError><errorCode>%d</errorCode></UPnPError></detail></Fault>"
	var request struct {
		Add    *upnpMapping `xml:"Body>AddPortMapping"`
		Delete *upnpKey     `xml:"Body>DeletePortMapping"`
	}
	assert.NoError(g.t, xml.NewDecoder(body).Decode(&request))
	switch add := request.Add; {
	case add != nil && add.NewLeaseDuration != "0":
		return fmt.Sprintf(fault, upnpOnlyPermanent)
	case add != nil && add.NewExternalPort == "6107":
		return fmt.Sprintf(fault, upnpPortTaken)
	case add != nil || request.Delete != nil:
		g.set(add != nil)
	}
	return fmt.Sprintf(`<r><NewExternalIPAddress>%s</NewExternalIPAddress><NewInternalPort>6107</NewInternalPort>
		<NewInternalClient>%s</NewInternalClient></r>`, g.outside, g.client.Addr())
}

func TestRenewedRepairedAndReleased(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		conn := g.speakPCP()
		m := g.start()
		assert.Equal(t, "198.18.0.2:6107", m.Status(t.Context()).Outside.String())
		_, requests := g.after(lifetime + time.Minute)
		assert.Equal(t, 3, requests, "renewed at each half life")

		announce := func(age uint32) {
			b := make([]byte, pmpAddressSize)
			b[1] = replyBit
			binary.BigEndian.PutUint32(b[4:], age)
			copy(b[8:], g.outside.AsSlice())
			require.NoError(t, conn.Write(b, len(b), netip.AddrPortFrom(g.client.Addr(), announcePort)))
		}
		g.set(false)
		announce(1060)
		assert.False(t, g.isMappedAfter(maxStagger+time.Second), "the epoch is in order")
		announce(0)
		assert.True(t, g.isMappedAfter(maxStagger+time.Second), "the router has restarted")
		g.set(false)
		g.client.Wake()
		assert.True(t, g.isMappedAfter(2*time.Second), "the network has changed")

		m.Close()
		assert.False(t, g.isMappedAfter(0))
		assert.Zero(t, g.client.Sockets())
	})
}

func TestPrivateOutsideIsDistrusted(t *testing.T) {
	for _, outside := range []string{"10.0.0.2", "100.64.0.2"} {
		simulate(t, outside, func(t *testing.T, g *gateway) {
			g.speakPCP()
			status := g.start().Status(t.Context())
			assert.Equal(t, Status{Gateway: g.host.Addr(), Protocol: "PCP", Err: PrivateError{g.outside}}, status)
			assert.False(t, g.isMappedAfter(0))
		})
	}
}

func TestSilenceIsRetriedRarely(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		g.serve(ssdpPort, func([]byte) []byte { g.set(false); return nil })
		require.ErrorIs(t, g.start().Status(t.Context()).Err, ErrNoAnswer)
		_, early := g.after(time.Hour)
		_, late := g.after(time.Hour)
		assert.Equal(t, 2*sends, late-early)
	})
}

func TestCloseIsQuickWhenTheRouterIsGone(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		conn := g.speakPCP()
		m := g.start()
		require.NoError(t, m.Status(t.Context()).Err)
		conn.Close()
		began := time.Now()
		m.Close()
		assert.Equal(t, releaseTimeout, time.Since(began))
	})
}

func TestUPnPWithTakenPortAndPermanentLeases(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		g.speakUPnP(fmt.Sprintf(description, "/control"))
		m := g.start()
		first := m.Status(t.Context())
		require.NoError(t, first.Err)
		assert.GreaterOrEqual(t, int(first.Outside.Port()), firstDynamicPort)
		assert.True(t, g.isMappedAfter(lifetime+time.Minute))
		assert.Equal(t, first, m.Status(t.Context()), "renewal keeps the port")
		m.Close()
		assert.False(t, g.isMappedAfter(0))
	})
}

func TestUPnPRefusesBadDescriptions(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		g.speakUPnP(fmt.Sprintf(description, "http://"+g.client.Addr().String()+"/"))
		assert.ErrorContains(t, g.start().Status(t.Context()).Err, "is not the gateway")
	})
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		g.speakUPnP(strings.Repeat(" ", maxResponse) + fmt.Sprintf(description, "/control"))
		assert.ErrorIs(t, g.start().Status(t.Context()).Err, ErrNoAnswer)
	})
}
