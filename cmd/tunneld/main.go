//go:build !manual

// Tunneld joins machines into a private network. It is the daemon, its command
// line and the rendezvous server.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"tunneld/internal/machine/nonblock"
	"tunneld/tun"
)

func main() {
	limitHeadroom()
	nonblock.AllowBusy()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	app := &app{
		stdin: os.Stdin, stdout: newPrinter(os.Stdout), stderr: newPrinter(os.Stderr),
		getenv: os.Getenv, environ: os.Environ(), checkDevice: tun.Check, blocked: tun.Blocked,
	}
	os.Exit(app.run(ctx, os.Args[1:]))
}
