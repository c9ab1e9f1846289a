package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBackupFormat(t *testing.T) {
	s, r := hosting(t)
	require.NoError(t, s.SetPrefs(Prefs{Host: &Hosting{Direct: true}}))
	file := must(must(s.Backup()).Encode())
	lines := bytes.Split(file, []byte("\n"))
	assert.Equal(t, fmt.Sprintf("tunneld-backup 1 %x", sha256.Sum256(lines[1])), string(lines[0]))
	assert.Regexp(t, `^\{"seed":"[^"]{44}","roster":"[^"]+","options":\{"direct":true\},"history":\[.+\],"recent":.+\}$`, string(lines[1]))

	fromWindows := append([]byte("\ufeff"), bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))...)
	restored := open(t, t.TempDir())
	require.NoError(t, restored.Restore(must(ParseBackup(fromWindows)), time.Now()))
	_, got, _, err := restored.Membership()
	require.NoError(t, err)
	assert.True(t, got.Head().Covers(r.Head()))
	assert.Len(t, must(restored.History()), len(must(s.History()))+1)

	for text, want := range map[string]error{
		"":                         ErrNotBackup,
		"tunneld-backup 3 new":     ErrBackupNewer,
		string(file[:len(file)/2]): ErrBackupDamaged,
		string(bytes.Replace(file, []byte(`"direct":true`), []byte(`"direct":false`), 1)): ErrBackupDamaged,
	} {
		_, err := ParseBackup([]byte(text))
		assert.ErrorIs(t, err, want)
	}
}

func FuzzParseBackup(f *testing.F) {
	f.Add([]byte(`{"seed":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=","roster":"CgA="}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, file := range [][]byte{body, fmt.Appendf(nil, "tunneld-backup 1 %x\n%s\n", sha256.Sum256(body), body)} {
			if b, err := ParseBackup(file); err == nil {
				assert.Equal(t, b.Key.ID(), b.Roster.Host().ID)
			}
		}
	})
}
