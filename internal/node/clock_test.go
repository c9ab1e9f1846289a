package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/store"
)

// A node that restarts with no server must greet its peers, whenever its stored
// times say that it last saw them.
func TestRestartWithASteppedClock(t *testing.T) {
	for _, years := range []int{-1, 1} {
		simulate(t, func(w *world) {
			host, a, b := w.twoHomes(store.Hosting{})
			a.reaches(b, 5*time.Second)
			time.Sleep(time.Second)
			host.crash()
			a.crash()
			recent, err := a.cfg.Store.Recent()
			require.NoError(w, err)
			for i := range recent {
				recent[i].Seen = recent[i].Seen.AddDate(years, 0, 0)
			}
			require.NoError(w, a.cfg.Store.SaveRecent(recent...))
			a.resume()
			time.Sleep(time.Second)
			require.Equal(w, api.PathDirect, a.sees(b).Path)
			require.True(w, b.delivers(a, time.Second))
		})
	}
}
