package task

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStopWaitsForItsTasksAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGroup(t.Context()), time.Now()
		var ran []string
		g.Go(func(ctx context.Context) {
			<-ctx.Done()
			time.Sleep(time.Second)
		})
		g.After(time.Second, func() { ran = append(ran, "due") })
		g.After(time.Hour, func() { ran = append(ran, "not due") })
		require.True(t, Sleep(t.Context(), time.Minute))
		g.Stop()
		g.Go(func(context.Context) { ran = append(ran, "late") })
		synctest.Wait()
		assert.Equal(t, []string{"due"}, ran)
		assert.Equal(t, time.Minute+time.Second, time.Since(start))
	})
}

func TestNoticesCountAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		s := NewSignal()
		s.Notify()
		s.Notify()
		assert.True(t, Wait(ctx, s))
		assert.False(t, Wait(ctx, s))
	})
}

func TestOnlyANewValueWakesWatchers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Watched[int]
		_, changed := w.Watch()
		var woken atomic.Bool
		go func() { woken.Store(Wait(t.Context(), changed)) }()
		for _, value := range []int{0, 1} {
			w.Set(value)
			synctest.Wait()
			assert.Equal(t, value == 1, woken.Load())
			assert.Equal(t, value, w.Get())
		}
	})
}
