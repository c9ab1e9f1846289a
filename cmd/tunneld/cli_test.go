//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
)

// A shell runs command lines with a socket and a state folder of its own.
type shell struct {
	t     *testing.T
	env   map[string]string
	stdin string
	noTUN error
}

type outcome struct {
	exit           int
	stdout, stderr string
}

func newShell(t *testing.T) *shell {
	dir, err := os.MkdirTemp("", "cli") // short enough for a socket
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return &shell{t: t, env: map[string]string{
		"TUNNELD_SOCKET":    filepath.Join(dir, "sock"),
		"TUNNELD_STATE_DIR": filepath.Join(dir, "state"),
	}}
}

func (s *shell) run(args ...string) outcome {
	var stdout, stderr strings.Builder
	a := &app{
		stdin: strings.NewReader(s.stdin), stdout: &printer{w: &stdout}, stderr: &printer{w: &stderr},
		getenv:      func(name string) string { return s.env[name] },
		checkDevice: func(string) error { return s.noTUN },
	}
	exit := a.run(s.t.Context(), args)
	return outcome{exit, stdout.String(), stderr.String()}
}

// answering returns a shell whose daemon has one route.
func answering[Req, Resp any](t *testing.T, route api.Route[Req, Resp], answer func(Req) (Resp, error)) *shell {
	s := newShell(t)
	l, err := api.Listen(s.env["TUNNELD_SOCKET"])
	require.NoError(t, err)
	route.Handle(l, func(_ context.Context, req Req) (Resp, error) { return answer(req) })
	done := make(chan error)
	go func() { done <- l.Serve(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, errors.Join(<-done, l.Close())) })
	return s
}

func member(name string, host byte) api.Member {
	return api.Member{Name: name, IPv4: netip.AddrFrom4([4]byte{10, 201, 0, host})}
}

func TestWrongUsage(t *testing.T) {
	for line, want := range map[string]string{
		"statsu":                              "did you mean status?",
		"help nothing":                        "unknown command",
		"completion cmd":                      "unknown command",
		"status --jsno":                       "unknown flag",
		"status now":                          "unexpected argument",
		"ping":                                "missing PEER",
		"ping a --count -1":                   "whole number",
		"connect a":                           "missing HOST:PORT",
		"connect a 192.0.2.1":                 "not a HOST:PORT",
		"connect a 192.0.2.1:70000":           "not a HOST:PORT",
		"invite --uses 0":                     "whole number",
		"invite --ttl soon":                   "7d",
		"up --host text":                      "one or the other",
		"up --direct":                         "needs --host",
		"up --host --direct --rendezvous x":   "cannot go with",
		"up --host --range fd00::/64":         "IPv4 range",
		"up --host --advertise 192.0.2.1:ssh": "name or an address",
		"up --host --advertise 192.0.2.300":   "name or an address",
		"daemon --port 65536":                 "whole number",
		"daemon --log-level loud":             "debug, info",
		"rendezvous --port 65535":             "whole number",
	} {
		t.Run(line, func(t *testing.T) {
			got := newShell(t).run(strings.Fields(line)...)
			assert.Equal(t, exitUsage, got.exit)
			assert.Contains(t, got.stderr, want)
			assert.Empty(t, got.stdout)
		})
	}
}

func TestFailuresWithNoDaemonChangeNothing(t *testing.T) {
	for line, want := range map[string]string{
		"status":                      "no daemon is running",
		"down --json":                 "no daemon is running",
		"up nonsense":                 "invite",
		"up -":                        "invite",
		"up --host --rendezvous what": "locator",
	} {
		t.Run(line, func(t *testing.T) {
			s := newShell(t)
			got := s.run(strings.Fields(line)...)
			assert.Equal(t, exitFailed, got.exit)
			assert.Contains(t, got.stderr, want)
			assert.Empty(t, got.stdout)
			assert.NoDirExists(t, s.env["TUNNELD_STATE_DIR"])
		})
	}
}

func TestEveryCommandHasHelp(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Short == "" || cmd.Long == "" || cmd.Example == "" {
			t.Errorf("%s lacks a summary, a description or an example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(new(app).rootCommand())
	assert.Equal(t, exitDone, newShell(t).run("help", "up").exit)
}

func TestStatus(t *testing.T) {
	s := answering(t, api.GetStatus, func(api.None) (api.Status, error) {
		return api.Status{State: api.StateUp, Self: member("laptop", 2), Peers: []api.Peer{
			{Member: member("desk", 1), Online: true, Path: api.PathDirect, Endpoint: "192.168.1.10:6107", RTTms: 0.41},
			{Member: member("nas", 3), Online: true, Path: api.PathIdle},
			{Member: member("phone", 4), Online: true, Path: api.PathRelay, RTTms: 82.1, Reason: "both NATs pick random ports"},
			{Member: member("old-pi", 5), Path: api.PathIdle, LastSeen: time.Now().Add(-3 * day)},
		}}, nil
	})
	assert.Equal(t, outcome{stdout: `laptop  10.201.0.2  up, 3 of 4 peers online

NAME    ADDRESS     PATH                      RTT
desk    10.201.0.1  direct 192.168.1.10:6107  0.4 ms
nas     10.201.0.3  idle
phone   10.201.0.4  relay                     82 ms
old-pi  10.201.0.5  offline for 3 days

phone is relayed: both NATs pick random ports.
`}, s.run("status"))
	assert.Equal(t, exitFailed, s.run("status", "--socket", s.env["TUNNELD_SOCKET"]+"2").exit, "the flag beats the variable")
}

func TestRemoteTextStaysText(t *testing.T) {
	const remote = "a\x1b[2J\u009b\u202e\x7f\r\nb"
	s := answering(t, api.GetStatus, func(api.None) (api.Status, error) {
		peer := api.Peer{Member: member(remote, 1), Online: true, Path: api.PathDirect, Endpoint: remote, Reason: remote}
		return api.Status{State: api.StateUp, Peers: []api.Peer{peer}, Notices: []string{remote}}, nil
	})
	failing := answering(t, api.GetStatus, func(api.None) (api.Status, error) { return api.Status{}, errors.New(remote) })
	document := s.run("status", "--json").stdout
	assert.Regexp(t, `^[ -~\n]+$`, s.run("status").stdout+document)
	assert.Equal(t, `tunneld: a\x1b[2J\u009b\u202e\x7f ; b`+"\n", failing.run("status").stderr)

	var status api.Status
	require.NoError(t, json.Unmarshal([]byte(document), &status))
	assert.Equal(t, remote, status.Peers[0].Name)
}

func TestInvite(t *testing.T) {
	s := answering(t, api.CreateInvite, func(req api.InviteRequest) (api.Invite, error) {
		return api.Invite{Text: "TEXT", Uses: req.Uses, Expires: time.Now().Add(req.TTL)}, nil
	})
	assert.Equal(t, outcome{0, "TEXT\n", "\nThe invite admits 1 machine and expires in 24 hours. Keep it secret.\n"}, s.run("invite"))
	assert.Contains(t, s.run("invite", "--uses", "3", "--ttl", "7d").stderr, "3 machines and expires in 7 days")
	assert.Contains(t, s.run("invite", "--json").stdout, `"invite": "TEXT"`)
}

func TestPing(t *testing.T) {
	paths := make(chan api.Path, 3)
	s := answering(t, api.Ping, func(req api.PingRequest) (api.Pong, error) {
		if req.Peer != "nas" {
			return api.Pong{}, errors.New("no such member")
		}
		select {
		case path := <-paths:
			return api.Pong{Peer: member("nas", 3), Path: path, Endpoint: "192.0.2.1:6107", RTTms: 40}, nil
		default:
			return api.Pong{}, api.Errorf(api.CodeTimeout, "no reply")
		}
	})
	paths <- api.PathRelay
	paths <- api.PathDirect
	assert.Equal(t, outcome{stdout: `reply from nas (10.201.0.3): relay 192.0.2.1:6107, 40 ms
reply from nas (10.201.0.3): direct 192.0.2.1:6107, 40 ms
no reply

2 of 3 pings answered.
`}, s.run("ping", "nas", "-c", "3", "-i", "1ms"))

	paths <- api.PathDirect
	var run pingReport
	require.NoError(t, json.Unmarshal([]byte(s.run("ping", "nas", "-c", "2", "-i", "1ms", "--json").stdout), &run))
	assert.Equal(t, []any{api.PathDirect, 2, 1}, []any{run.Path, run.Sent, run.Received})

	assert.Equal(t, exitFailed, s.run("ping", "nas", "-c", "1").exit)
	assert.Equal(t, outcome{exitFailed, "", "tunneld: no such member\n"}, s.run("ping", "who"))
}

func TestJoinedErrorsStayApart(t *testing.T) {
	s := answering(t, api.Down, func(api.None) (api.Status, error) {
		return api.Status{}, errors.Join(errors.New("one"), errors.New("two"))
	})
	assert.Equal(t, outcome{exitFailed, "", "tunneld: one; two\n"}, s.run("down"))
}
