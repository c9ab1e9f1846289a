//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/invite"
)

func TestTextIsReadAsWindowsSavesIt(t *testing.T) {
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			encode := func(text string) string {
				encoded, err := saved.NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
				require.NoError(t, err)
				return encoded
			}
			dir := t.TempDir()
			resave := func(sample string) string {
				text, err := os.ReadFile(sample)
				require.NoError(t, err)
				path := filepath.Join(dir, filepath.Base(sample))
				require.NoError(t, os.WriteFile(path, []byte(encode(string(text))), 0o600))
				return path
			}

			text := invite.New(identity.NewKey().ID(), nil, []string{"192.0.2.1:6107"}).String()
			s := answering(t, api.Up, func(req api.UpRequest) (api.UpResult, error) {
				assert.Equal(t, text, req.Invite)
				return api.UpResult{}, nil
			})
			s.stdin = encode(text + "\n")
			assert.Equal(t, exitDone, s.run("up", "-").exit)

			assert.Contains(t, newShell(t).run("policy", "check", resave("../../policy/testdata/sample.toml")).stdout, "1 rule, 1 test")

			const backup = "../../internal/daemon/testdata/v1/backup"
			want, _, err := readBackup(t.Context(), backup, nil)
			require.NoError(t, err)
			got, _, err := readBackup(t.Context(), resave(backup), nil)
			require.NoError(t, err)
			assert.Equal(t, want.Key.ID(), got.Key.ID())

			port, err := readPort(resave("testdata/v1/port"))
			require.NoError(t, err)
			assert.EqualValues(t, 6230, port)

			resave("testdata/v1/" + serverKeyName)
			wantKey, err := serverFolder{dir: "testdata/v1"}.key()
			require.NoError(t, err)
			key, err := serverFolder{dir: dir}.key()
			require.NoError(t, err)
			assert.Equal(t, wantKey.ID(), key.ID())
		})
	}
}
