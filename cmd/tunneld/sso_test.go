package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/invite"
)

func TestATokenIsReadHoweverItIsSaved(t *testing.T) {
	s := answering(t, api.Up, func(req api.UpRequest) (api.UpResult, error) {
		assert.Equal(t, "a.b", req.Token)
		return api.UpResult{}, nil
	})
	inv, file := invite.New(identity.NewKey().ID(), nil, []string{"192.0.2.1:6107"}).String(), filepath.Join(t.TempDir(), "token")
	for text, refusal := range map[string]string{
		"a.b": "", "a.b\n": "", "\ufeffa.b\r\n": "", "\xff\xfea\x00.\x00b\x00\r\x00\n\x00": "",
		"\n": "is empty", "a.b\nc.d": "several lines", strings.Repeat("x", maxPasted+1): "more than 64 KiB",
	} {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		s.stdin = text
		for _, source := range []string{file, "-"} {
			got := s.run("up", inv, "--token-file", source)
			assert.Equal(t, refusal == "", got.exit == 0, got.stderr)
			assert.Contains(t, got.stderr, refusal)
		}
	}
}

func TestSignInCommandsRefuseWrongUsage(t *testing.T) {
	const set, trust = "sso set --issuer https://id.example --client-id c", "sso trust --issuer https://id.example --audience a"
	for command, refusal := range map[string]string{
		set:                                  "--allow is missing",
		set + " --allow staff":               "names nobody",
		"sso set --issuer http://id.example": "https",
		trust + " --claim repository":        "NAME=VALUE",
		trust + " --claim a=b --claim a=c":   "two values",
		"up --token-file f":                  "needs an invite",
		"up - --token-file -":                "not both",
	} {
		got := newShell(t).run(strings.Fields(command)...)
		assert.Equal(t, 2, got.exit, command)
		assert.Contains(t, got.stderr, refusal)
	}
}

func TestAnOwnerIsOnePerson(t *testing.T) {
	for _, user := range []string{"", " ", "ann@example.com,bob@example.com", "*@example.com"} {
		for _, command := range [][]string{{"invite"}, {"guest", "add", "phone"}} {
			got := newShell(t).run(append(command, "--user", user)...)
			assert.Equal(t, 2, got.exit, user)
			assert.Contains(t, got.stderr, "one person's address")
		}
	}
}

func TestARemovalNamesOnlyInvitesThatAdmitByThemselves(t *testing.T) {
	s := answering(t, api.ListInvites, func(api.None) (api.Invites, error) {
		return api.Invites{Invites: []api.IssuedInvite{
			{ID: "people", State: api.InviteOpen, Needs: api.CredentialSignIn},
			{ID: "jobs", State: api.InviteOpen, Needs: api.CredentialToken},
			{ID: "plain", State: api.InviteOpen},
		}}, nil
	})
	a := &app{socket: s.env["TUNNELD_SOCKET"], getenv: func(name string) string { return s.env[name] }}
	assert.Regexp(t, "can sign in anew.* Invite plain is still open", strings.Join(a.waysBack(t.Context()), " "))
}

func TestAGroupWithCommasGoesInQuotes(t *testing.T) {
	s := answering(t, api.SetSSO, func(req api.SSORequest) (api.SSO, error) {
		assert.Equal(t, []string{"sso:cn=staff,dc=example"}, req.Allow)
		return api.SSO{Provider: new(api.Provider)}, nil
	})
	got := s.run("sso", "set", "--issuer", "https://id.example", "--client-id", "c", "--allow", `"sso:cn=staff,dc=example"`)
	assert.Zero(t, got.exit, got.stderr)
}
