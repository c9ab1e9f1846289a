package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/simnet"
)

func TestAnOlderBackupSettlesOnOneRoster(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		old, a, b := w.twoHomes(opts)
		revoked := old.invite(1, time.Hour)
		backup, err := old.cfg.Store.Backup()
		require.NoError(w, err)

		_, err = old.RevokeInvite(api.RevokeRequest{Invite: revoked.String()})
		require.NoError(w, err)
		later := old.invite(5, time.Hour)
		c := w.machine("c", simnet.Home).mustJoin(later)
		c.reaches(a, 20*time.Second)
		old.remove("b")
		time.Sleep(time.Second)
		b.down()
		old.crash()

		host := w.machine("moved", simnet.Public)
		require.NoError(w, host.cfg.Store.Restore(backup, time.Now()))
		host.resume()
		hostAddrs, err := host.Advertise()
		require.NoError(w, err)
		if len(hostAddrs) > 0 {
			require.NoError(w, a.Connect(w.Context(), api.ConnectRequest{Peer: "host", Address: hostAddrs[0]}))
		}
		w.within(90*time.Second, "one roster", func() bool {
			head := host.ledger.current().Head()
			return head.Equal(a.ledger.current().Head()) && head.Equal(c.ledger.current().Head())
		})
		assert.True(w, host.lists("c"))
		assert.False(w, host.lists("b"))
		c.reaches(host, time.Minute)

		d := w.machine("d", simnet.Home)
		fresh := host.invite(1, time.Hour)
		revoked.Servers, revoked.HostAddrs = fresh.Servers, fresh.HostAddrs
		later.Servers, later.HostAddrs = fresh.Servers, fresh.HostAddrs
		assert.ErrorContains(w, d.tryJoin(revoked), "revoked")
		assert.ErrorContains(w, d.tryJoin(later), "revoked")
		d.mustJoin(fresh)
	})
}
