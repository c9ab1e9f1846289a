package mux

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
)

func TestGoldenALPN(t *testing.T) {
	m := Mux{cfg: Config{Session: identity.Session{1}}}
	assert.Equal(t, "tunneld/1/aeaaaaaaaaaaaaaaaaaaaaaaaa", m.protocol())
}
