package store

import (
	"fmt"
	"os"
)

// Claim makes a state folder in a place where others may write too. It refuses one that
// somebody else has put there, who would know the key in it.
func Claim(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("cannot keep state in %s: %w", dir, err)
	}
	info, err := os.Lstat(dir)
	if err == nil && (!info.IsDir() || !ours(info)) {
		return fmt.Errorf("%s is a link or belongs to another user, so it is not trusted with a key; run as that user, or remove it", dir)
	}
	return err
}
