package roster

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestInviteLimit(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	open := Invite{Uses: 1, Created: now, Expires: now.Add(time.Hour)}
	for range MaxInvites {
		inv := open
		inv.Key = newID()
		h.invites.put(&inv)
	}
	open.Key = newID()
	_, err := h.AddInvite(hostKey, open, now)
	assert.ErrorIs(t, err, ErrFull)
}

func TestEpochLimit(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	for range MaxEpochs - 1 {
		h = h.restored()
	}
	_, err := h.Restore(hostKey, now)
	assert.ErrorIs(t, err, ErrFull)
}

func TestNameLimit(t *testing.T) {
	assert.NoError(t, checkLabel(strings.Repeat("n", maxLabel)))
	assert.Error(t, checkLabel(strings.Repeat("n", maxLabel+1)))
}
