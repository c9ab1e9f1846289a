package mux

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/pb"
)

func TestGoldenLink(t *testing.T) {
	m := Mux{cfg: Config{Session: identity.Session{1}}}
	assert.Equal(t, "tunneld/1/aeaaaaaaaaaaaaaaaaaaaaaaaa", m.protocol())
	assert.Equal(t, "\x00\x00\x00\x08\x08\x04\x12\x02ip\x18\x01", string(marshalFrame(&pb.StreamHeader{Kind: 4, Method: "ip", Version: 1})))
}
