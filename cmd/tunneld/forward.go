package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"tunneld/internal/api"
	"tunneld/internal/base/splice"
	"tunneld/internal/base/task"
)

// acceptPause is the wait after a failure to accept, as for want of descriptors.
const acceptPause = time.Second

func (a *app) forwardCommand() *cobra.Command {
	var f forwarding
	return &cobra.Command{
		Use:   "forward LISTEN PEER:PORT",
		Short: "Make a local port reach a member's port",
		Long: `Listen on a local TCP port, and carry each connection to a port of a member, until
interrupted. LISTEN is ADDRESS:PORT, or a bare port for loopback alone. With udp:
before it, datagrams are carried instead.

The policy applies as it does to packets. A service that listens only on the
member's loopback is not reached.`,
		Example: `  tunneld forward 5432 db1:5432
  tunneld forward udp:5353 nas:53
  tunneld forward 0.0.0.0:8080 nas:80    # for this machine's neighbours too`,
		Args: takes("LISTEN", "PEER:PORT"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if f.Listen, f.UDP = cutProtocol(args[0]); !strings.Contains(f.Listen, ":") {
				f.Listen = "127.0.0.1:" + f.Listen
			}
			_, port, _ := net.SplitHostPort(f.Listen)
			if _, err := parsePort(port); err != nil && port != "0" {
				return fmt.Errorf("%q is neither a port nor an ADDRESS:PORT such as 127.0.0.1:8080", args[0])
			}
			f.Peer, port, _ = net.SplitHostPort(strings.TrimSpace(args[1]))
			if f.Port, err = parsePort(port); err != nil || f.Peer == "" {
				return fmt.Errorf("%q is not a PEER:PORT such as nas:80", args[1])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return a.forward(cmd.Context(), f) },
	}
}

type forwarding struct {
	Listen string `json:"listen"`
	api.DialRequest
	UDP bool `json:"udp,omitempty"`
}

// network keeps 0.0.0.0 from taking in IPv6 too.
func (f forwarding) network(protocol string) string {
	if address, _ := netip.ParseAddrPort(f.Listen); address.Addr().Is4() {
		return protocol + "4"
	}
	return protocol
}

func (a *app) reportForwarding(f forwarding, at net.Addr) error {
	f.Listen = at.String()
	return report(a, f, func(p *printer, f forwarding) {
		p.line("Forwarding %s to port %s of %s. Stop with Ctrl-C.", f.Listen, portText(f.Port, f.UDP), f.Peer)
	})
}

func (a *app) forward(ctx context.Context, f forwarding) error {
	if _, err := api.FindPeer.Call(ctx, a.client(), api.PingRequest{Peer: f.Peer}); err != nil {
		return err
	}
	var printing sync.Mutex
	complain := func(err error) {
		printing.Lock()
		defer printing.Unlock()
		if err != nil && ctx.Err() == nil {
			a.stderr.line("%s%v", errorPrefix, err)
		}
	}
	if f.UDP {
		return a.forwardUDP(ctx, f, complain)
	}
	return a.forwardTCP(ctx, f, complain)
}

func (a *app) forwardTCP(ctx context.Context, f forwarding, complain func(error)) error {
	listener, err := new(net.ListenConfig).Listen(ctx, f.network("tcp"), f.Listen)
	if err != nil {
		return fmt.Errorf("%w; choose another LISTEN", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := a.reportForwarding(f, listener.Addr()); err != nil {
		return err
	}
	var carrying sync.WaitGroup
	defer carrying.Wait()
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err != nil {
			complain(err)
			task.Sleep(ctx, acceptPause)
		} else {
			carrying.Go(func() { complain(a.carry(ctx, conn.(*net.TCPConn), f.DialRequest)) })
		}
	}
	return nil
}

func (a *app) carry(ctx context.Context, conn *net.TCPConn, target api.DialRequest) error {
	stream, _, err := api.Dial.Open(ctx, a.client(), target)
	if err != nil {
		splice.Abort(conn, err)
		return err
	}
	defer context.AfterFunc(ctx, func() {
		splice.Abort(conn, ctx.Err())
		stream.Close()
	})()
	if reason, ok := errors.AsType[*api.Error](splice.Join(conn, stream)); ok {
		return reason
	}
	return nil // a local client's reset is its own affair
}

func (a *app) ncCommand() *cobra.Command {
	var target api.DialRequest
	return &cobra.Command{
		Use:   "nc PEER PORT",
		Short: "Connect stdin and stdout to a member's TCP port",
		Long: `Connect stdin and stdout to a TCP port of a member. The end of stdin is passed on,
and the command ends when both sides have finished. On a terminal, the member's
end is enough.`,
		Example: `  ssh -o ProxyCommand='tunneld nc %h %p' nas`,
		Args:    takes("PEER", "PORT"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			target.Peer = args[0]
			if target.Port, err = parsePort(strings.TrimSpace(args[1])); err != nil {
				return fmt.Errorf("%q is not a port: %w", args[1], err)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return a.nc(cmd.Context(), target) },
	}
}

func (a *app) nc(ctx context.Context, target api.DialRequest) error {
	stream, _, err := api.Dial.Open(ctx, a.client(), target)
	if err != nil {
		return err
	}
	defer stream.Close()
	// A read of stdin or a write to stdout cannot be interrupted, so neither is awaited.
	sent, received := make(chan error, 1), make(chan error, 1)
	go func() {
		_, err := io.Copy(stream, a.stdin)
		if err == nil {
			err = stream.CloseWrite()
		}
		sent <- err
	}()
	go func() {
		_, err := io.Copy(a.stdout.w, stream)
		received <- err
	}()
	var unsent error // reported only if reading finds no better reason
	for sent != nil || received != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case unsent = <-sent:
			if _, remote := errors.AsType[*api.Error](unsent); unsent != nil && !remote {
				return unsent
			}
			sent = nil
		case err := <-received:
			if f, ok := a.stdin.(*os.File); err != nil || ok && term.IsTerminal(int(f.Fd())) {
				return err
			}
			received = nil
			if closer, ok := a.stdout.w.(io.Closer); ok {
				closer.Close()
			}
		case <-stream.Context().Done():
			if received != nil {
				return cmp.Or(<-received, unsent)
			}
			return unsent
		}
	}
	return unsent
}
