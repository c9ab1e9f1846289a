package store

import (
	"io/fs"
	"os"
)

// syncDir does nothing: Windows cannot sync a folder.
func syncDir(string) error { return nil }

// abandon lets go of a file that bbolt panicked over while opening it.
func abandon(f *os.File) { _ = f.Close() }

// ours takes the folder's access list on trust.
func ours(fs.FileInfo) bool { return true }
