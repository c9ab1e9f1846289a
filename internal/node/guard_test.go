package node

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/mux"
	"tunneld/policy"
)

func TestPolicyGuardsStreams(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		header := mux.Header{Kind: mux.Duplex, Method: "echo", Version: 1}
		host.transport.mux.Handle(header, func(s *mux.Stream) {
			if host.guard.admit(s, policy.Files()) {
				_, _ = io.Copy(s, s)
			}
		})
		open := func(m *machine) *mux.Stream {
			s, err := m.transport.mux.Open(w.Context(), host.self, header)
			require.NoError(w, err)
			w.Cleanup(func() { s.Close() })
			return s
		}
		echo := func(s *mux.Stream) error {
			_, _ = s.Write([]byte{1}) // Read reports the same error
			_, err := s.Read(make([]byte, 1))
			return err
		}
		fromA, fromB := open(a), open(b)
		require.NoError(w, echo(fromA))
		require.NoError(w, echo(fromB))

		report, err := host.SetPolicy("[[allow]]\nfrom = 'a'\nto = 'host'\nports = 'files'")
		require.NoError(w, err)
		require.Empty(w, report.Errors)
		assert.NoError(w, echo(fromA))
		assert.ErrorContains(w, echo(fromB), "denied by policy")
	})
}

func TestAnUnreadablePolicyFailsClosed(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		a.reaches(b, 5*time.Second)
		require.NoError(w, host.ledger.change(func(r *roster.Roster) (*roster.Roster, error) {
			return r.SetPolicy(host.key, "[[allow]]\nfrom = '*'\nto = '*'\nports = '*'\nhours = '9-17'", nil, time.Now())
		}))
		w.within(time.Second, "the policy arrives", func() bool { return b.Policy().Set })
		assert.Regexp(w, "cannot read the session's policy .line 5", b.Status(w.Context()).Notices)
		assert.False(w, a.delivers(b, time.Second))
	})
}
