package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"go.etcd.io/bbolt"
)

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
