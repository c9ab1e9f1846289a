package client

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestALateCallFailsWithItsContextsError(t *testing.T) {
	daemon := Client{Socket: "missing.sock"}
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	_, err := daemon.Status(late)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = daemon.Dial(late, DialRequest{Peer: "a", Port: 80})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
