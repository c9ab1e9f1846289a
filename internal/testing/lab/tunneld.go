//go:build linux

package lab

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tunneld/internal/api"
)

// socketPath is the daemon's default, in the host's own /run.
const socketPath = "/run/tunneld/tunneld.sock"

// Binary returns the tunneld under test: the one that the variable TUNNELD
// names, or else a build of this module's.
func Binary(t T) string {
	t.Helper()
	if named := os.Getenv("TUNNELD"); named != "" {
		binary, err := filepath.Abs(named)
		check(t, err)
		return binary
	}
	return Build(t, "tunneld/cmd/tunneld")
}

// Tunneld prepares a tunneld command on the host.
func (h *Host) Tunneld(args ...string) *Command {
	h.lab.t.Helper()
	if h.through != nil {
		return h.Command(h.through[0], slices.Concat(h.through[1:], args)...)
	}
	return h.Command(h.release.binary(h.lab.t), args...)
}

// Through makes the host's later tunneld commands begin with these words, such
// as an emulator and a binary for it.
func (h *Host) Through(words ...string) { h.through = words }

// JSON runs a tunneld command that must succeed with --json, and decodes what it
// prints.
func JSON[V any](h *Host, args ...string) V {
	h.lab.t.Helper()
	var value V
	command := h.Tunneld(append(args[:len(args):len(args)], "--json")...)
	printed := command.Must()
	if err := json.Unmarshal([]byte(printed), &value); err != nil {
		h.lab.t.Fatalf("%s: %v\n%s", command, err, printed)
	}
	return value
}

// StateDir returns the folder in which tunneld keeps the host's state.
func (h *Host) StateDir() string { return filepath.Join(h.Dir, "state") }

// Rendezvous starts a server alone on the host, and returns it with its locator.
func (h *Host) Rendezvous(flags ...string) (server *Process, locator string) {
	h.lab.t.Helper()
	server = h.Tunneld(append([]string{"rendezvous"}, flags...)...).Start()
	server.Await("a locator", func() bool {
		kept, _ := os.ReadFile(filepath.Join(h.StateDir(), "locator"))
		locator = strings.TrimSpace(string(kept))
		return locator != "" && strings.Contains(server.Log(), locator) // and so not an earlier run's
	})
	return server, locator
}

// A Node is a host that runs the daemon.
type Node struct {
	*Host
	Daemon *Process
	// Self is the node's entry in the roster, as of its last Up.
	Self api.Member

	flags []string
}

// Boot starts the daemon on whatever state the host has, and waits for its API.
func (h *Host) Boot(flags ...string) *Node {
	h.lab.t.Helper()
	n := &Node{Host: h, flags: flags}
	n.Restart()
	return n
}

// Restart starts the daemon again, after killing it if it still runs.
func (n *Node) Restart() {
	n.lab.t.Helper()
	if n.Daemon != nil && n.Daemon.Running() {
		n.Daemon.Kill()
	}
	n.Daemon = n.Tunneld(append([]string{"daemon"}, n.flags...)...).Start()
	n.Daemon.AwaitSocket(socketPath).Close()
}

// Up runs `tunneld up`, which must succeed.
func (n *Node) Up(args ...string) api.UpResult {
	n.lab.t.Helper()
	result := JSON[api.UpResult](n.Host, append([]string{"up"}, args...)...)
	n.Self = result.Self
	return result
}

// Invite runs `tunneld invite` and returns the invite.
func (n *Node) Invite(flags ...string) string {
	n.lab.t.Helper()
	return JSON[api.Invite](n.Host, append([]string{"invite"}, flags...)...).Text
}

// Status runs `tunneld status`.
func (n *Node) Status() api.Status {
	n.lab.t.Helper()
	return JSON[api.Status](n.Host, "status")
}

// Peer returns what n's status says of other: the zero Peer if it says nothing.
func (n *Node) Peer(other *Node) api.Peer {
	n.lab.t.Helper()
	for _, peer := range n.Status().Peers {
		if peer.ID == other.Self.ID {
			return peer
		}
	}
	return api.Peer{}
}

// IsDirect is [Lab.IsDirect] for two nodes.
func (n *Node) IsDirect(other *Node) bool {
	n.lab.t.Helper()
	return n.lab.IsDirect(n.Host, other.Host, other.Self.IPv4)
}

// AwaitDirect sends traffic to other until the wire shows a direct path.
func (n *Node) AwaitDirect(other *Node) {
	n.lab.t.Helper()
	n.Daemon.Await("a direct path from "+n.Name+" to "+other.Name, func() bool { return n.IsDirect(other) })
}

// A Session is a virtual network in a lab.
type Session struct {
	// Host is the node that hosts it.
	Host *Node
	// Invite is good for a thousand joins.
	Invite string
}

// HostSession runs `tunneld up --host` with the given flags.
func (n *Node) HostSession(flags ...string) *Session {
	n.lab.t.Helper()
	n.Up(append([]string{"--host"}, flags...)...)
	return &Session{n, n.Invite("--uses", "1000")}
}

// Join boots h with the given daemon flags, and joins it under its host name.
func (s *Session) Join(h *Host, flags ...string) *Node {
	h.lab.t.Helper()
	n := h.Boot(flags...)
	n.Up(s.Invite)
	return n
}
