package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/wire"
)

const (
	readyPoll = 10 * time.Millisecond
	// checksPerTimeout lets a few checks fail before systemd restarts the service.
	checksPerTimeout = 4
	helloPatience    = 200 * time.Millisecond
)

// A watchdog vouches for a service to systemd, but only when it answers as it
// would answer a client.
type watchdog struct {
	check   func(context.Context) error
	notify  func(state string)
	timeout time.Duration // WatchdogSec; 0 if there is none
	log     *slog.Logger
}

// supervise runs a watchdog until stop is called, if systemd expects one.
func (a *app) supervise(ctx context.Context, log *slog.Logger, check func(context.Context) error) (stop func()) {
	if a.getenv("NOTIFY_SOCKET") == "" {
		return func() {}
	}
	timeout, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("cannot feed systemd's watchdog", "err", err)
	}
	notify := func(state string) {
		if _, err := systemd.SdNotify(false, state); err != nil {
			log.Warn("cannot notify systemd", "err", err)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { watchdog{check, notify, timeout, log}.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (w watchdog) run(ctx context.Context) {
	for w.check(ctx) != nil {
		if !task.Sleep(ctx, readyPoll) {
			return
		}
	}
	w.notify(systemd.SdNotifyReady)
	interval := w.timeout / checksPerTimeout
	for interval > 0 && task.Sleep(ctx, interval) {
		limited, cancel := context.WithTimeout(ctx, interval)
		if err := w.check(limited); err == nil {
			w.notify(systemd.SdNotifyWatchdog)
		} else if ctx.Err() == nil {
			w.log.Warn("failed a health check, and will be restarted if that goes on", "err", err)
		}
		cancel()
	}
}

func (a *app) checkDaemon(ctx context.Context) error {
	_, err := api.CheckHealth.Call(ctx, a.client(), api.None{})
	return err
}

// checkRendezvous greets the server on this machine until it answers, because a
// busy one drops datagrams.
func checkRendezvous(ctx context.Context, port uint16) error {
	loopback := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(loopback))
	if err != nil {
		return err
	}
	defer conn.Close()
	hello := wire.Hello{}.Marshal()
	answer := make([]byte, len(hello))
	for ctx.Err() == nil {
		if _, err := conn.Write(hello); err != nil {
			return err
		}
		_ = conn.SetReadDeadline(time.Now().Add(helloPatience))
		if _, err := conn.Read(answer); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	return ctx.Err()
}
