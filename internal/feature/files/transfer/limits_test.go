package transfer

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/wire/pb"
)

func TestAListingIsBounded(t *testing.T) {
	full := map[string]*listing{
		"entries": {entries: make([]*pb.FileEntry, MaxEntries)},
		"paths":   {paths: maxPaths},
	}
	for what, l := range full {
		assert.ErrorContains(t, l.add(&pb.FileEntry{Path: []byte("x")}), "at most", what)
	}
	assert.Error(t, new(listing).add(&pb.FileEntry{Path: []byte("x"), Size: maxBytes + 1}))
	assert.ErrorContains(t, checkPath(strings.Repeat("d/", MaxPath/2)+"x"), "longer than")
}

// FuzzReceipts answers a sender.
func FuzzReceipts(f *testing.F) {
	file := filepath.Join(f.TempDir(), "a")
	require.NoError(f, os.WriteFile(file, []byte("hi"), 0o600))
	f.Add([]byte("\x02\x10\x01\x02\x18\x01"))
	f.Add([]byte("\x04\x0a\x02\x10\x01\x02\x10\x01\x03\x22\x01\x1b"))
	f.Fuzz(func(t *testing.T, receipts []byte) {
		source, err := Scan([]string{file})
		require.NoError(t, err)
		sent, _ := source.Send(pipes{bytes.NewReader(receipts), io.Discard}, quiet)
		assert.True(t, sent.Resumed >= 0 && sent.Resumed <= 2, "resumed %d bytes", sent.Resumed)
	})
}
