// Package daemon runs a machine's membership: it owns the store, starts and
// stops the node, and answers the local API.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/console"
	"tunneld/internal/feature/metrics"
	"tunneld/internal/feature/routing"
	"tunneld/internal/node"
	"tunneld/internal/session/store"
)

// Config describes a daemon.
type Config struct {
	Version       string // of the program, for the roster
	Socket        string
	StateDir      string
	Interface     string
	Port          uint16
	ServerPort    uint16         // see node.Config
	Metrics       string         // the TCP address to serve them at, if any
	Socks         netip.AddrPort // if set, serves the proxy here in place of the stored address
	SocksPassword string         // likewise, in place of the stored password
	Machine       Machine
	Log           *slog.Logger
	Level         *slog.LevelVar // of Log; may be nil
	// Overrides beat the stored settings until `tunneld set` changes them.
	Overrides settings.Values
	Setup     Setup
	// RunCommand runs the command lines of the console's forms.
	RunCommand console.Runner
	Program    string // see console.Config
	// Ephemeral has Run leave the session and remove StateDir, before it returns.
	Ephemeral bool
	// Restarting reports whether a daemon that is being stopped will be back. It may be nil.
	Restarting func() bool
}

type daemon struct {
	Config
	store        *store.Store
	kernel       routing.Kernel // nil if the machine has none
	meter        metrics.Meter
	console      *console.Console
	consolePlace consolePlace
	proxy        atomic.Pointer[proxyServer] // written only in a turn

	// turn is held for the whole of a change, which may wait for the network.
	// Whatever only reads does without it.
	turn      chan struct{}
	turnBegan atomic.Pointer[time.Time] // nil between turns

	retry   func()      // has keepRestoring run; set before any node starts
	ousted  task.Signal // has keepAppealing begin
	setUp   setupRun
	running task.Watched[*node.Node] // follows phase

	mu      sync.Mutex
	phase   phase           // written only in a turn
	inForce settings.Values // likewise
}

// A phase is what the daemon is doing. The zero phase is new, or down.
type phase struct {
	node    *node.Node // set while up
	trouble error      // set while the daemon should be up, and keeps trying
}

// handle is the list of the daemon's routes.
func (d *daemon) handle(l *api.Listener) {
	api.CheckHealth.Handle(l, d.health)
	api.CheckReady.Handle(l, d.ready)
	d.handleEvents(l)
	d.handleConsole(l)
	api.GetStatus.Handle(l, d.status)
	api.Doctor.Handle(l, d.doctor())
	api.Up.Handle(l, change(d, d.up))
	api.Down.Handle(l, change(d, d.down))
	api.Ping.Handle(l, withNode(d, ping))
	d.handlePolicy(l)
	api.ListFlows.Handle(l, d.flows)
	d.handleStreams(l)
	api.CreateInvite.Handle(l, change(d, withNode(d, createInvite)))
	api.Connect.Handle(l, change(d, withNode(d, connect)))
	d.handleMembership(l)
	d.handleRelays(l)
	d.handleAdmins(l)
	d.handleSignIn(l)
	d.handlePeople(l)
	d.handlePortal(l)
	d.handleRoutes(l)
	d.handleNames(l)
	d.handleSettings(l)
	d.handleUserspace(l)
}

// Run runs a daemon until ctx ends. A machine that was up when its last daemon
// stopped, or was killed, comes up again.
func Run(ctx context.Context, config Config) error {
	listener, err := api.Listen(config.Socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := config.claimState(); err != nil {
		return err
	}
	st, err := store.Open(config.StateDir)
	if err != nil {
		return err
	}
	d := &daemon{Config: config, store: st, kernel: config.newKernel(), turn: make(chan struct{}, 1), ousted: task.NewSignal()}
	d.setUp.init(d)
	stopMetrics, err := metrics.Serve(config.Metrics, d.measure, d.isReady)
	if err != nil {
		return errors.Join(err, st.Close())
	}
	defer stopMetrics()
	d.handle(listener)
	defer d.console.Close()
	if err = errors.Join(d.serve(ctx, listener), st.Close()); err == nil && d.Ephemeral {
		return os.RemoveAll(d.StateDir)
	}
	return err
}

// claimState guards an ephemeral daemon's folder, which may be in /tmp or /dev/shm.
func (c Config) claimState() error {
	if !c.Ephemeral {
		return nil
	}
	return store.Claim(c.StateDir)
}

func (d *daemon) serve(ctx context.Context, listener *api.Listener) error {
	prefs, err := d.store.Prefs()
	if err != nil {
		return err
	}
	if err := d.startProxy(prefs); err != nil {
		return err
	}
	d.adopt(listener, settings.Merge(prefs.Settings, d.Overrides))
	if err := d.restRoutes(); err != nil {
		d.Log.Warn("cannot put the routes in order", "err", err)
	}
	d.Log.Info("daemon started", "socket", d.Socket, "state", d.StateDir)
	ctx, cancel := context.WithCancel(ctx)
	var retrying sync.WaitGroup
	d.retry = func() { retrying.Go(func() { d.keepRestoring(ctx) }) }
	retrying.Go(func() { d.keepAppealing(ctx) })
	// Callers wait in the socket's backlog through the first attempt, so none
	// of them sees "down" on a machine that is about to be up.
	settled := !prefs.Up || d.restore()
	d.tidyNames(prefs.ExitNode != identity.ID{})
	if !settled {
		d.retry()
	}
	retrying.Go(func() { d.setUp.run(ctx) })
	err = listener.Serve(ctx)
	cancel()
	d.turn <- struct{}{} // the last turn, never given back
	retrying.Wait()
	d.stopProxy()
	return errors.Join(err, d.leaveIfEphemeral(context.WithoutCancel(ctx)), d.stop())
}

func (d *daemon) current() phase {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.phase
}

// enter moves to the next phase, and returns the last.
func (d *daemon) enter(next phase) phase {
	defer d.placeConsole()
	d.mu.Lock()
	defer d.mu.Unlock()
	last := d.phase
	d.phase = next
	d.running.Set(next.node)
	return last
}

// stop closes the node, if there is one, and ends any retrying.
func (d *daemon) stop() error {
	if last := d.enter(phase{}); last.node != nil {
		return last.node.Close()
	}
	return d.restoreNames()
}
