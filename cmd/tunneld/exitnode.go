package main

import (
	"context"
	"errors"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/daemon"
)

// exitChoice is what exit-node prints.
type exitChoice struct {
	ExitNode *api.ExitNode `json:"exit_node"`
}

func (a *app) exitNodeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "exit-node [NAME|auto|off]",
		Short: "Send all traffic for the internet through a member",
		Long: `Send all IPv4 and IPv6 traffic for the internet through a member that is an
approved exit. This machine's own networks stay reachable, and connections that
others open to it go on working. With no argument, show the exit node.

"auto" picks the nearest exit, and moves to another if that fails.

If the exit node or this machine's daemon stops, the internet is blocked, not
reached directly. "exit-node off" and "down" lift the block, even with no daemon
running.`,
		Example: "  sudo tunneld exit-node vps\n  sudo tunneld exit-node auto\n  sudo tunneld exit-node off",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && strings.TrimSpace(args[0]) == "" {
				return errors.New("NAME is empty; to use no exit node, write off")
			}
			return takes()(cmd, args[min(len(args), 1):])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			exit, err := a.exitNode(cmd.Context(), args)
			if err != nil {
				return err
			}
			return report(a, exitChoice{exit}, printExitNode)
		},
	}
}

func (a *app) exitNode(ctx context.Context, args []string) (*api.ExitNode, error) {
	if len(args) == 0 {
		status, err := api.GetStatus.Call(ctx, a.client(), api.None{})
		return status.ExitNode, err
	}
	var req api.ExitNodeRequest
	if !strings.EqualFold(strings.TrimSpace(args[0]), "off") {
		req.Member = args[0]
	}
	routing, err := api.SetExitNode.Call(ctx, a.client(), req)
	if req.Member == "" && api.CodeOf(err) == api.CodeNoDaemon {
		_, err = a.release(ctx, true, err)
	}
	return routing.ExitNode, err
}

// release stands in for a daemon that has died. If there never was one here, it
// returns noDaemon.
func (a *app) release(ctx context.Context, dropExit bool, noDaemon error) (api.Status, error) {
	if a.insideDaemon() {
		return api.Status{}, noDaemon
	}
	config := daemon.Config{StateDir: a.stateDir, Interface: defaultInterface, Machine: daemon.Machine{Kernel: daemon.SystemKernel}}
	if exists(a.ephemeralDir()) {
		config.StateDir, config.Ephemeral = a.ephemeralDir(), true
	}
	config.Machine = config.Machine.WithNames(config.StateDir, config.Interface)
	if a.userspace {
		config.Machine = daemon.Machine{} // it left nothing in the kernel
	}
	status, err := daemon.Release(ctx, config, dropExit)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = noDaemon
	case errors.Is(err, fs.ErrPermission):
		err = errors.New("no daemon is running; to undo what the last one left, run the command with sudo")
	}
	return status, err
}

func printExitNode(p *printer, choice exitChoice) {
	switch exit := choice.ExitNode; {
	case exit == nil:
		p.line("No exit node is in use. `tunneld routes` lists those on offer.")
	case exit.Problem != "":
		p.line("The exit node is %s%s, and the internet is blocked: %s.", exit.Name, pickedNote(exit), exit.Problem)
	default:
		p.line("The exit node is %s%s.", exit.Name, pickedNote(exit))
	}
}

func pickedNote(exit *api.ExitNode) string {
	if exit.Auto {
		return " (picked automatically)"
	}
	return ""
}
