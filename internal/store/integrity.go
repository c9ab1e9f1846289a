package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"os"

	"go.etcd.io/bbolt"
)

// The layout of bbolt's first two pages, which each name a root.
const (
	metaPages      = 2
	pageHeaderSize = 16
	metaSize       = 56 // followed by its FNV-1a sum
)

// checkRoots refuses a file with one bad root. bbolt would use the other, and
// so silently undo the last change. A root is far smaller than a sector, so a
// power cut does not tear it.
func checkRoots(path string, pageSize int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range metaPages {
		var root [metaSize + 8]byte
		if _, err := file.ReadAt(root[:], int64(page*pageSize+pageHeaderSize)); err != nil {
			return err
		}
		sum := fnv.New64a()
		sum.Write(root[:metaSize])
		if sum.Sum64() != binary.NativeEndian.Uint64(root[metaSize:]) {
			return fmt.Errorf("the checksum of page %d is wrong", page)
		}
	}
	return nil
}

// checkPages finds damage that reading does not meet and writing would spread,
// as in the list of free pages.
func checkPages(tx *bbolt.Tx) (err error) {
	// Check trusts the length of each page, and runs where guard cannot catch it.
	id, end := metaPages, int(tx.Size())/tx.DB().Info().PageSize
	for ; id < end; id++ {
		page, err := tx.Page(id)
		if err != nil {
			return err
		}
		if page.Type != "free" {
			id += page.OverflowCount
		}
	}
	if id != end {
		return errors.New("a page runs past the end")
	}
	for problem := range tx.Check() {
		err = problem
	}
	return err
}

// inventory sums up which records there are. Their own checksums cannot show
// that one has gone missing.
func inventory(tx *bbolt.Tx) ([]byte, error) {
	sum := crc32.NewIEEE()
	err := tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if b == nil {
			return errors.New("a bucket is unreadable")
		}
		sum.Write(binary.BigEndian.AppendUint64(bytes.Clone(name), b.Sequence()))
		return b.ForEach(func(key, _ []byte) error {
			if bucket(name) != meta || !bytes.Equal(key, inventoryKey) {
				sum.Write(key)
			}
			return nil
		})
	})
	return sum.Sum(nil), err
}

func saveInventory(tx *bbolt.Tx) error {
	sum, err := inventory(tx)
	return errors.Join(err, meta.put(tx, inventoryKey, sum))
}

// checkInventory passes a file that has none, as one does until its first change.
func checkInventory(tx *bbolt.Tx) error {
	want, err := meta.get(tx, inventoryKey)
	if want == nil {
		return err
	}
	got, err := inventory(tx)
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("records are missing")
	}
	return err
}
