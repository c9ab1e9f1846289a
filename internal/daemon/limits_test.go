package daemon

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/feature/forward/proxy"
	"tunneld/internal/session/store"
)

func TestExposedPortsAreBounded(t *testing.T) {
	ports := map[uint16]uint16{}
	for port := range uint16(maxExposed) {
		ports[1+port] = 1 + port
	}
	assert.ErrorContains(t, new(daemon).expose(ports, api.Exposure{Port: 8080}), "at most")
}

func TestTheProxysPasswordIsBounded(t *testing.T) {
	longest := strings.Repeat("x", proxy.MaxPassword)
	assert.NoError(t, new(daemon).moveProxy(store.Proxy{Password: longest}, store.Prefs{}))
	assert.ErrorContains(t, new(daemon).moveProxy(store.Proxy{Password: longest + "x"}, store.Prefs{}), "255 bytes")
}
