package mux

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func TestLevelsAreCheckedInBothDirections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, refusal := newTestNet(t), &Error{CodeApplication, "too old"}
		strict := n.start(identity.NewKey(), func(c *Config) {
			c.CheckLevel = func(_ identity.ID, level uint32) error {
				if level < 7 {
					return refusal
				}
				return nil
			}
		})
		h, serve := Header{Duplex, "wait", 1}, func(s *Stream) { <-s.Context().Done() }
		strict.Handle(h, serve)
		for level, refused := range map[uint32]bool{0: true, 6: true, 7: false, 8: false} {
			other := n.start(identity.NewKey(), func(c *Config) { c.Level = level })
			other.Handle(h, serve)
			for from, to := range map[*Mux]*Mux{strict: other, other: strict} {
				s, err := from.Open(t.Context(), to.self, h)
				if refused {
					assert.Equal(t, refusal, err, "level %d", level)
				} else {
					require.NoError(t, err, "level %d", level)
					s.Close()
				}
			}
		}
	})
}
