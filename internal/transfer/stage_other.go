//go:build !linux

package transfer

import (
	"io/fs"
	"os"
)

func (s *stage) move(tree *os.Root, name string) error { return s.moveByLink(tree, name) }

func syncAll(*os.Root) error { return nil }

func isOurs(fs.FileInfo) bool { return true }
