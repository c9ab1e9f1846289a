//go:build !linux

package transfer

import (
	"io/fs"
	"os"
)

func (s *stage) move(tree *os.Root, name string) error { return s.moveByLink(tree, name) }

func lock(*os.Root) (unlock func(), free bool) { return func() {}, true }

func startFlush(*os.File, int64, int64) {}

func syncAll(*os.Root) error { return nil }

func isOurs(fs.FileInfo) bool { return true }
