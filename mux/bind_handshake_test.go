package mux

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.zx2c4.com/wireguard/device"
)

func TestAMessageWithReservedBitsIsOfNoKind(t *testing.T) {
	for _, kind := range []struct {
		is    func([]byte) bool
		first byte
		size  int
	}{
		{isInitiation, device.MessageInitiationType, device.MessageInitiationSize},
		{isResponse, device.MessageResponseType, device.MessageResponseSize},
		{isCookie, device.MessageCookieReplyType, device.MessageCookieReplySize},
		{isTransport, device.MessageTransportType, device.MessageTransportSize},
	} {
		message := make([]byte, kind.size)
		message[0] = kind.first
		assert.True(t, kind.is(message))
		message[3] = 1
		assert.False(t, kind.is(message))
	}
}
