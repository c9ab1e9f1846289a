package node

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

// fillDisk puts /dev/full behind the descriptor of m's state file, which is still read
// through its mapping.
func (m *machine) fillDisk() (makeRoom func()) {
	w := m.w
	for _, ballast := range [][]string{{strings.Repeat("x", 1<<20)}, nil} { // so that it need not be mapped again
		require.NoError(w, m.cfg.Store.UpdatePrefs(func(p *store.Prefs) { p.FormerHost = ballast }))
	}
	links, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(w, err)
	fd := -1
	for _, link := range links {
		if path, _ := os.Readlink(link); filepath.Dir(path) == m.dir {
			fd, _ = strconv.Atoi(filepath.Base(link))
		}
	}
	file, err := unix.Dup(fd)
	require.NoError(w, err)
	full, err := unix.Open("/dev/full", unix.O_RDWR, 0)
	require.NoError(w, err)
	require.NoError(w, unix.Dup2(full, fd))
	require.NoError(w, unix.Close(full))
	return func() {
		require.NoError(w, unix.Dup2(file, fd))
		require.NoError(w, unix.Close(file))
	}
}

func TestAnAdminWithAFullDiskStillRemoves(t *testing.T) {
	withTeam(t, func(s *team) {
		s.second.invite(1, time.Hour)
		saved := s.second.copyDisk("restarted")
		makeRoom := s.second.fillDisk()
		_, err := s.second.Authority.Invite(roster.Invite{Uses: 1, Expires: time.Now().Add(time.Hour)})
		require.ErrorContains(t, err, "the disk is full")
		_, err = s.second.Authority.RemoveMember("b")
		require.ErrorIs(t, err, store.ErrPostponed)
		s.within(time.Second, "the removal spreads", func() bool { return !s.a.lists("b") })

		// Whichever admin answers first, the joiner gets in.
		s.founder.site.SetLatency(50 * time.Millisecond)
		c := s.machine("c", simnet.Home).mustJoin(s.founder.invite(1, time.Hour))
		s.agree(time.Second, s.founder, s.second, c)

		s.second.crash()
		makeRoom()
		saved.resume()
		saved.remove("a") // in the place of the entry that it forgot
		s.agree(30*time.Second, saved, s.founder, c)
		assert.False(t, saved.lists("b") || c.lists("a"))
		dispute, _ := c.Roster.Dispute()
		assert.Zero(t, dispute, "it signed no second history")
	})
}
