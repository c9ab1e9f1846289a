//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/invite"
	"tunneld/tun"
)

// TestMain lets this binary stand in for the daemon that "up" starts.
func TestMain(m *testing.M) {
	if len(os.Args) > 3 && os.Args[1] == "daemon" {
		if err := answerOneUp(os.Args[3]); err != nil {
			fmt.Fprintln(os.Stderr, errorPrefix+err.Error())
			os.Exit(exitFailed)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

func answerOneUp(socket string) error {
	l, err := api.Listen(socket)
	if err != nil {
		return err
	}
	defer l.Close()
	ctx, stop := context.WithTimeout(context.Background(), startLimit)
	defer stop()
	api.GetStatus.Handle(l, func(context.Context, api.None) (api.Status, error) { return api.Status{}, nil })
	api.Up.Handle(l, func(context.Context, api.UpRequest) (api.UpResult, error) {
		stop()
		return api.UpResult{Status: api.Status{Self: member("nas", 3)}}, nil
	})
	return l.Serve(ctx)
}

func TestUpStartsTheDaemon(t *testing.T) {
	s := newShell(t)
	got := s.run("up")
	assert.Equal(t, exitDone, got.exit, got.stderr)
	assert.Contains(t, got.stdout, "nas is up")
	assert.FileExists(t, filepath.Join(s.env["TUNNELD_STATE_DIR"], logName))
}

func TestUpSaysWhyTheDaemonDidNotStart(t *testing.T) {
	s := newShell(t)
	require.NoError(t, os.WriteFile(s.env["TUNNELD_SOCKET"], nil, 0o600))
	assert.Regexp(t, "did not start: .* is not a socket", s.run("up").stderr)

	s = newShell(t)
	s.noTUN = fmt.Errorf("%w: run tunneld with sudo", tun.ErrPermission) // the advice is tun.Check's
	assert.Contains(t, s.run("up", "--host").stderr, "sudo")
	assert.NoDirExists(t, s.env["TUNNELD_STATE_DIR"])
}

func TestUpTakesAnInviteHoweverItIsPasted(t *testing.T) {
	text := invite.New(identity.NewKey().ID(), nil, []string{"192.0.2.1:6107"}).String()
	s := answering(t, api.Up, func(req api.UpRequest) (api.UpResult, error) {
		assert.Equal(t, text, req.Invite)
		return api.UpResult{}, nil
	})
	s.stdin = text[:30] + "\r\n" + text[30:] + "\r\n"
	for _, args := range [][]string{{"up", text}, {"up", text[:20], text[20:]}, {"up", "-"}} {
		assert.Equal(t, exitDone, s.run(args...).exit, args)
	}
	assert.Equal(t, exitFailed, s.run("up", text[:len(text)-5]).exit)
	assert.Equal(t, exitFailed, s.run("up", "").exit, "an unset variable must not resume")
	s.stdin = strings.Repeat("x", maxPasted+1)
	assert.Contains(t, s.run("up", "-").stderr, "more than")
}

func TestUpHost(t *testing.T) {
	s := answering(t, api.Up, func(req api.UpRequest) (api.UpResult, error) {
		assert.Equal(t, api.UpRequest{
			Name: "vps", Host: &api.HostOptions{Advertise: []string{"vpn.example.com", "2001:db8::1"}}, FirstInvite: api.DefaultFirstInvite,
		}, req)
		return api.UpResult{Invite: &api.Invite{Text: "TEXT", Expires: time.Now(), Reach: "It works from anywhere."}}, nil
	})
	got := s.run("up", "--host", "--name", "vps", "--advertise", "vpn.example.com,[2001:db8::1]")
	assert.Contains(t, got.stdout, "\n  sudo tunneld up TEXT\n")
	assert.Contains(t, got.stdout, "It works from anywhere.")
}
