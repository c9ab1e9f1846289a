package roster

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoNewNameIsANumber(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	for wish, want := range map[string]string{
		"10.0.0.5": "10-0-0-5", "10": "node-10", "010": "node-010", "0X1f": "node-0x1f", "0x10.lan": "0x10-lan", "#7": "node-7",
		"0x": "0x", "0xg": "0xg", "1e3": "1e3", "beef": "beef",
	} {
		assert.Equal(t, want, h.admit(wish).Name, wish)
	}
	for _, name := range []string{"10", "0X10"} {
		_, err := h.Rename(hostKey, hostKey.ID(), name, now)
		assert.ErrorContains(t, err, "for an address")
	}
}

func TestARosterWithANumericNameOpens(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admit("a")
	m.Name = "10"
	h.do(h.commit(hostKey, now, m.event(EventRenamed, "was a"), m.encode()))
	h.do(h.SetTags(hostKey, m.ID, []string{"2024"}, now))

	opened, err := Open(h.Session(), h.Since(Head{}))
	require.NoError(t, err)
	_, ok := opened.ByName("10")
	assert.True(t, ok)
	h.do(h.Rename(hostKey, m.ID, "ten", now))
}
