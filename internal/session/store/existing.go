package store

import (
	"os"
	"path/filepath"
)

// OpenExisting is Open that creates nothing.
func OpenExisting(dir string) (*Store, error) {
	if _, err := os.Stat(filepath.Join(dir, fileName)); err != nil {
		return nil, err
	}
	return Open(dir)
}
