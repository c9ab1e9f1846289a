package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2/maybe"

	"tunneld/identity"
)

const serverKeyName = "rendezvous.key"

// A serverFolder is the state folder, held by one rendezvous.
type serverFolder struct {
	dir  string
	lock *flock.Flock
}

func openServerFolder(dir string) (serverFolder, error) {
	f := serverFolder{dir, flock.New(filepath.Join(dir, "rendezvous.lock"))}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return f, err
	}
	locked, err := f.lock.TryLock()
	if err == nil && !locked {
		err = fmt.Errorf("a rendezvous is already running from %s; stop it first, or give this one its own --state-dir and --port", dir)
	}
	return f, err
}

func (f serverFolder) close() { _ = f.lock.Unlock() }

// write replaces a file with one secret line, all at once.
func (f serverFolder) write(name, line string) error {
	path := filepath.Join(f.dir, name)
	// The new file inherits the mode of the one that it replaces.
	if err := os.Chmod(path, 0o600); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return maybe.WriteFile(path, []byte(line+"\n"), 0o600)
}

// key returns the server's key, drawing one the first time. The file holds the
// seed and then the ID in hex, so that a changed digit cannot pass for another key.
func (f serverFolder) key() (identity.Key, error) {
	path := filepath.Join(f.dir, serverKeyName)
	text, err := readTextFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		key := identity.NewKey()
		return key, f.write(serverKeyName, formatKey(key))
	}
	if err != nil {
		return identity.Key{}, err
	}
	key, ok := parseKey(string(text))
	if !ok {
		return identity.Key{}, fmt.Errorf("the key in %s is damaged; restore it from a backup, "+
			"or remove it to start as a new server, which existing sessions will not know", path)
	}
	return key, nil
}

func formatKey(key identity.Key) string {
	seed, id := key.Seed(), key.ID()
	return hex.EncodeToString(seed[:]) + hex.EncodeToString(id[:])
}

func parseKey(text string) (identity.Key, bool) {
	text = strings.TrimSpace(text)
	raw, _ := hex.DecodeString(text) // the comparison catches every fault
	var seed identity.Seed
	copy(seed[:], raw)
	key := identity.KeyFromSeed(seed)
	return key, formatKey(key) == text
}
