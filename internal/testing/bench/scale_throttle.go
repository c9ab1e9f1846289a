//go:build linux

package main

import (
	"context"
	"sync"
	"syscall"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/testing/lab"
)

// throttle holds p to a share of one core until the result is called. Like a cgroup's
// cpu.max, for which a lab has no rights, it stops p once a period's quota is spent.
func throttle(p *lab.Process, share float64) (release func()) {
	const period, glance = 100 * time.Millisecond, 5 * time.Millisecond
	quota := time.Duration(share * float64(period))
	ctx, cancel := context.WithCancel(context.Background())
	var holding sync.WaitGroup
	holding.Go(func() {
		var allowed time.Duration
		for ctx.Err() == nil {
			end := time.Now().Add(period)
			allowed = min(allowed, p.Usage().CPU) + quota // a debt is carried over, and a saving is not
			for time.Now().Before(end) && p.Usage().CPU < allowed {
				time.Sleep(glance)
			}
			if rest := time.Until(end); rest > 0 {
				_ = syscall.Kill(p.PID(), syscall.SIGSTOP)
				task.Sleep(ctx, rest)
				_ = syscall.Kill(p.PID(), syscall.SIGCONT)
			}
		}
	})
	return func() {
		cancel()
		holding.Wait()
	}
}
