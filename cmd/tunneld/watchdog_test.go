package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWatchdogVouchesOnlyForAServiceThatAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var listening, wedged atomic.Bool
		check := func(ctx context.Context) error {
			if !listening.Load() {
				return errors.New("no socket")
			}
			if wedged.Load() {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		states := make(chan string, 100)
		told := func(within time.Duration) (all []string) {
			time.Sleep(within)
			synctest.Wait()
			for len(states) > 0 {
				all = append(all, <-states)
			}
			return all
		}
		go watchdog{check, func(s string) { states <- s }, time.Minute, slog.New(slog.DiscardHandler)}.run(t.Context())

		assert.Empty(t, told(time.Second))
		listening.Store(true)
		assert.Equal(t, []string{"READY=1"}, told(time.Second))
		assert.Equal(t, []string{"WATCHDOG=1", "WATCHDOG=1"}, told(30*time.Second))
		wedged.Store(true)
		assert.Empty(t, told(2*time.Minute))
		wedged.Store(false)
		assert.Contains(t, told(30*time.Second), "WATCHDOG=1")
	})
}
