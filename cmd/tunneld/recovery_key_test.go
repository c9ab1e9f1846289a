//go:build unix

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/wire/armor"
)

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func asNotepadSaves(t *testing.T, text string) string {
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(t, err)
	return text
}

func TestARecoveryKeySurvivesPaperAndEditors(t *testing.T) {
	seed := identity.Seed{1, 2, 3}
	text := string(formatRecoveryKey(identity.KeyFromSeed(seed), identity.Session{}))
	_, needed, _ := strings.Cut(text, "\n\n")
	assert.Less(t, len(needed), 100)
	for _, copied := range []string{
		text, needed, asNotepadSaves(t, text), "\ufeff" + needed, strings.ToUpper(needed),
		strings.NewReplacer("o", "0", "l", "1", "b", "8", "g", "9", " ", "-", "\n", "").Replace(needed),
	} {
		got, err := readRecoveryKey(t.Context(), fileWith(t, copied), nil)
		require.NoError(t, err)
		assert.Equal(t, seed[:], got)
	}
	for copied, want := range map[string]string{
		needed[:60]:                              "the recovery key is cut off",
		strings.Replace(needed, "aaa", "aca", 1): "the recovery key is mistyped",
		armor.Encode(armor.Invite, seed[:]):      "not a tunneld recovery key: one starts with",
		armor.Encode(armor.RecoveryKey, nil):     "not well formed",
	} {
		_, err := readRecoveryKey(t.Context(), fileWith(t, copied), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestOversizedKeysAndPassphrasesAreRefused(t *testing.T) {
	_, err := readRecoveryKey(t.Context(), fileWith(t, strings.Repeat("a", armor.MaxText+1)), nil)
	assert.ErrorContains(t, err, "more than 64 KiB")
	_, err = readPassphraseFile(fileWith(t, strings.Repeat("a", maxPassphrase+1)))
	assert.ErrorContains(t, err, "more than 4 KiB")
	zeros := strings.Repeat("A", 43)
	_, err = decrypt(strings.NewReader("age-encryption.org/v1\n-> scrypt "+zeros[:22]+" 21\n"+zeros+"\n--- "+zeros+"\n"+zeros), "any")
	assert.ErrorContains(t, err, "work factor too large")
}

func TestAnEncryptedFileNeedsItsPassphrase(t *testing.T) {
	from := func(text string) *passphrase { return &passphrase{file: fileWith(t, text)} }
	sealed, err := from("grün ist\n").seal(t.Context(), []byte("secret"))
	require.NoError(t, err)
	assert.NotContains(t, string(sealed), "secret")

	opened, err := from(asNotepadSaves(t, "grün ist\n")).open(t.Context(), fileWith(t, asNotepadSaves(t, string(sealed))), 1<<10)
	require.NoError(t, err)
	assert.Equal(t, "secret", string(opened))
	for want, p := range map[string]*passphrase{"is wrong": from("rot"), "is empty": from("\n"), "no terminal": {app: new(app)}} {
		_, err = p.open(t.Context(), fileWith(t, string(sealed)), 1<<10)
		assert.ErrorContains(t, err, want)
	}
	_, err = from("grün ist").open(t.Context(), fileWith(t, string(sealed[:100])), 1<<10)
	assert.ErrorContains(t, err, "damaged or cut off")
	assert.Equal(t, exitUsage, newShell(t).run("backup", "file", "--passphrase-file", "").exit)
}

func TestAKeysFileIsKeptUnlessTheSessionHasNotTakenIt(t *testing.T) {
	taken := identity.NewKey().ID()
	s := answering(t, api.ListAdmins, func(api.None) (api.Admins, error) { return api.Admins{RecoveryKey: taken}, nil })
	a := &app{socket: s.env["TUNNELD_SOCKET"]}
	path := fileWith(t, "a key")
	assert.Contains(t, s.run("recovery-key", "create", path).stderr, "exists; choose another name")
	assert.ErrorContains(t, a.discardUnusedKey(t.Context(), path, taken, assert.AnError), "Keep "+path)
	assert.ErrorContains(t, a.discardUnusedKey(t.Context(), path, identity.ID{1}, api.Errorf(api.CodeTimeout, "late")), "Keep "+path)
	assert.FileExists(t, path)

	assert.Equal(t, exitFailed, s.run("recovery-key", "create", path+".new").exit)
	assert.NoFileExists(t, path+".new")
}

func FuzzRecoveryKey(f *testing.F) {
	f.Add(string(formatRecoveryKey(identity.KeyFromSeed(identity.Seed{}), identity.Session{})))
	f.Fuzz(func(t *testing.T, text string) {
		if seed, err := parseRecoveryKey(text); err == nil {
			again, err := parseRecoveryKey(string(formatRecoveryKey(identity.KeyFromSeed(identity.Seed(seed)), identity.Session{})))
			require.NoError(t, err)
			assert.True(t, bytes.Equal(seed, again))
		}
	})
}
