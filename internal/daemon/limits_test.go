package daemon

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
)

func TestExposedPortsAreBounded(t *testing.T) {
	ports := map[uint16]uint16{}
	for port := range uint16(maxExposed) {
		ports[1+port] = 1 + port
	}
	assert.ErrorContains(t, new(daemon).expose(ports, api.Exposure{Port: 8080}), "at most")
}
