package node

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
	"tunneld/policy"
)

func TestPolicyGuardsStreams(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		header := mux.Header{Kind: mux.Duplex, Method: "echo", Version: 1}
		host.Transport.Mux.Handle(header, func(s *mux.Stream) {
			if host.Access.Admit(s, policy.Files()) {
				_, _ = io.Copy(s, s)
			}
		})
		open := func(m *machine) *mux.Stream {
			s, err := m.Transport.Mux.Open(w.Context(), host.id(), header)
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

		report, err := access.SetPolicy(t.Context(), host.Authority, api.PolicyRequest{Source: "[[allow]]\nfrom = 'a'\nto = 'host'\nports = 'files'"})
		require.NoError(w, err)
		require.Empty(w, report.Errors)
		assert.NoError(w, echo(fromA))
		assert.ErrorContains(w, echo(fromB), "denied by policy")
	})
}

func TestAnUnreadablePolicyFailsClosed(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		a.reaches(b, 5*time.Second)
		require.NoError(w, host.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) {
			return r.SetPolicy(host.key, "[[allow]]\nfrom = '*'\nto = '*'\nports = '*'\nhours = '9-17'", nil, time.Now())
		}))
		w.within(time.Second, "the policy arrives", func() bool { return b.Access.Policy().Set })
		assert.Regexp(w, "cannot read the session's policy .line 5", b.Status(w.Context()).Notices)
		assert.False(w, a.delivers(b, time.Second))
	})
}
