package cow

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWritesToACloneLeaveEveryEarlierMapAlone(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	all, want := []*Map[int, int]{{}}, []map[int]int{{}}
	for range 100 {
		from := random.IntN(len(all))
		m, plain := all[from].Clone(), maps.Clone(want[from])
		for value := range 100 {
			key := random.IntN(500)
			if value%3 == 0 {
				m.Delete(key)
				delete(plain, key)
			} else {
				m.Put(key, value)
				plain[key] = value
			}
			require.Equal(t, plain[key], m.Get(key))
		}
		all, want = append(all, m), append(want, plain)
	}
	for i, m := range all {
		require.Equal(t, want[i], maps.Collect(m.All()))
	}
}
