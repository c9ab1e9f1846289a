package main

import (
	"context"
	"fmt"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
)

const (
	waitPoll = 100 * time.Millisecond
	// lastAnswer is how long past the timeout a daemon has to give its reason.
	lastAnswer = 2 * time.Second
)

// awaitReady also waits for a daemon to start, and outlasts its restarts.
func (a *app) awaitReady(ctx context.Context, timeout time.Duration) error {
	asking, cancel := context.WithTimeout(ctx, timeout+lastAnswer)
	defer cancel()
	for deadline := time.Now().Add(timeout); ; a.locateOwn() {
		_, err := api.CheckReady.Call(asking, a.client(), api.None{})
		switch code := api.CodeOf(err); {
		case err == nil, code == api.CodeNoRoute, code == api.CodeDenied:
			return err
		case time.Now().After(deadline):
			return fmt.Errorf("not ready after %s: %w", roughly(timeout), err)
		case !task.Sleep(ctx, waitPoll):
			return ctx.Err()
		}
	}
}
