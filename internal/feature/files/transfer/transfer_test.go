package transfer

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/wire/pb"
)

// golden is a transfer of the file "a", which holds "hi".
const golden = "020801" + "080a01611802" + "20a403" + "00" + "6869" +
	"2410021a20" + "8f434346648f6b96df89dda901c5176b10a6d83961dd3c1ac88b59b2dc327aa4"

func quiet(Totals) {}

type pipes struct {
	io.Reader
	io.Writer
}

func newInbox(t *testing.T) *os.Root {
	dir, err := os.OpenRoot(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { dir.Close() })
	return dir
}

// run makes an attempt, which is cut after limit bytes.
func run(t *testing.T, dir *os.Root, limit int64, progress func(Totals), paths ...string) (sent Totals, sendErr, receiveErr error) {
	source, err := Scan(paths)
	require.NoError(t, err)
	near, far := net.Pipe()
	done := make(chan error)
	go func() {
		_, err := Receive(pipes{io.LimitReader(far, limit), far}, dir, "peer", progress)
		far.Close()
		done <- err
	}()
	sent, sendErr = source.Send(near, quiet)
	near.Close()
	return sent, sendErr, <-done
}

func visible(t *testing.T, dir *os.Root) []string {
	names, err := fs.Glob(dir.FS(), "[^.]*")
	require.NoError(t, err)
	return names
}

func TestATreeArrivesWhole(t *testing.T) {
	tree := fstest.MapFS{"empty": {Mode: fs.ModeDir}, "nothing": {}, "日本語 🙂/e\u0301\u200d -": {Data: []byte("odd")},
		strings.Repeat("n", MaxName): {Data: []byte("long")}}
	for i := range 200 {
		tree[fmt.Sprint("many/", i)] = &fstest.MapFile{Data: fmt.Append(nil, i)}
	}
	top, dir := filepath.Join(t.TempDir(), "top"), newInbox(t)
	require.NoError(t, os.CopyFS(top, tree))
	require.NoError(t, os.Symlink("..", top+"/link"))
	require.NoError(t, os.Chmod(top+"/nothing", fs.ModeSetuid|0o500))

	_, sendErr, receiveErr := run(t, dir, maxBytes, quiet, top+"/")
	require.NoError(t, sendErr)
	require.NoError(t, receiveErr)
	for name, want := range tree {
		if !want.Mode.IsDir() {
			got, err := dir.ReadFile("top/" + name)
			require.NoError(t, err)
			assert.Equal(t, string(want.Data), string(got))
		}
	}
	assert.DirExists(t, dir.Name()+"/top/empty")
	assert.NoFileExists(t, dir.Name()+"/top/link")
	info, err := dir.Stat("top/nothing")
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o500), info.Mode())
	left, _ := os.ReadDir(dir.Name())
	assert.Len(t, left, 1)
}

func TestResumingChecksWhatWasKept(t *testing.T) {
	original := bytes.Repeat([]byte("0123456789"), 100_000)
	for name, later := range map[string][]byte{"same": original, "changed": append([]byte("x"), original[1:]...), "shorter": []byte("x")} {
		path, dir := filepath.Join(t.TempDir(), "file"), newInbox(t)
		require.NoError(t, os.WriteFile(path, original, 0o644))
		_, sendErr, receiveErr := run(t, dir, 500_000, quiet, path)
		require.True(t, IsInterruption(sendErr) && IsInterruption(receiveErr))
		assert.Empty(t, visible(t, dir))

		require.NoError(t, os.WriteFile(path, later, 0o644))
		sent, sendErr, _ := run(t, dir, maxBytes, quiet, path)
		require.NoError(t, sendErr)
		assert.Equal(t, name == "same", sent.Resumed > 0, name)
		got, _ := dir.ReadFile("file")
		assert.True(t, bytes.Equal(later, got), name)
	}
}

func TestNothingIsReplaced(t *testing.T) {
	path, dir := filepath.Join(t.TempDir(), "file"), newInbox(t)
	require.NoError(t, os.WriteFile(path, []byte("new"), 0o644))
	for _, progress := range []func(Totals){func(Totals) { _ = dir.WriteFile("file", []byte("old"), 0o644) }, quiet} {
		_, sendErr, receiveErr := run(t, dir, maxBytes, progress, path)
		assert.ErrorContains(t, sendErr, "already exists")
		assert.ErrorContains(t, receiveErr, "already exists")
	}

	s, err := openStage(dir, "peer", nil)
	require.NoError(t, err)
	defer s.close()
	require.NoError(t, s.assemble(new(listing)))
	tree, err := s.root.OpenRoot(treeName)
	require.NoError(t, err)
	defer tree.Close()
	require.NoError(t, tree.WriteFile("file", []byte("new"), 0o644))
	assert.ErrorIs(t, s.move(tree, "file"), fs.ErrExist)
	assert.ErrorIs(t, s.moveByLink(tree, "file"), fs.ErrExist)
	got, _ := dir.ReadFile("file")
	assert.Equal(t, "old", string(got))
}

func TestBadEntriesAreRefused(t *testing.T) {
	for _, path := range []string{"", ".", "..", "../x", "/x", "d/../x", "d//x", "d/", "d/.", "a\nb", "a\x1b", "a\x00", "a\u009b",
		"no/parent", "f/child", "f", stagePrefix + "x", strings.Repeat("n", MaxName+1)} {
		var l listing
		require.NoError(t, l.add(&pb.FileEntry{Path: []byte("d"), Kind: pb.FileEntry_FOLDER}))
		require.NoError(t, l.add(&pb.FileEntry{Path: []byte("f")}))
		assert.Error(t, l.add(&pb.FileEntry{Path: []byte(path)}), "%q", path)
	}
	assert.Error(t, new(listing).add(&pb.FileEntry{Path: []byte("x"), Kind: 7}))
	assert.Error(t, new(listing).add(&pb.FileEntry{Path: []byte("x"), Size: -1}))
	_, err := Scan([]string{os.DevNull})
	assert.Error(t, err)
}

func TestGoldenTransferAndItsChecksum(t *testing.T) {
	input, _ := hex.DecodeString(golden)
	var receipts bytes.Buffer
	dir := newInbox(t)
	_, err := Receive(pipes{bytes.NewReader(bytes.Replace(input, []byte("hi"), []byte("ho"), 1)), io.Discard}, dir, "other", quiet)
	require.ErrorContains(t, err, "checksum")
	assert.Empty(t, visible(t, dir))

	_, err = Receive(pipes{bytes.NewReader(input), &receipts}, dir, "peer", quiet)
	require.NoError(t, err)
	assert.Equal(t, "021001021801", hex.EncodeToString(receipts.Bytes()))
}

func FuzzReceive(f *testing.F) {
	seed, _ := hex.DecodeString(golden)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, input []byte) {
		dir := newInbox(t)
		if _, err := Receive(pipes{bytes.NewReader(input), io.Discard}, dir, "peer", quiet); err != nil {
			assert.Empty(t, visible(t, dir))
		}
	})
}
