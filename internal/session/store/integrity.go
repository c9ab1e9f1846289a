package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"go.etcd.io/bbolt"
)

// counted are the buckets that grow for good. Once the file is indexed, each keeps the
// number of its records as its sequence, so that no write has to walk it.
var counted = []bucket{history, removed}

// count follows the put of a new key.
func (b bucket) count(tx *bbolt.Tx) (err error) {
	if raw := tx.Bucket([]byte(b)); raw != nil {
		_, err = raw.NextSequence()
	}
	return err
}

func (b bucket) recount(tx *bbolt.Tx) error {
	if raw := tx.Bucket([]byte(b)); raw != nil {
		return raw.SetSequence(records(raw))
	}
	return nil
}

func records(raw *bbolt.Bucket) (n uint64) {
	c := raw.Cursor()
	for key, _ := c.First(); key != nil; key, _ = c.Next() {
		n++
	}
	return n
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
		if slices.Contains(counted, bucket(name)) && indexed(tx) {
			return nil
		}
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
	miscounted := indexed(tx) && slices.ContainsFunc(counted, func(b bucket) bool {
		raw := tx.Bucket([]byte(b))
		return raw != nil && raw.Sequence() != records(raw)
	})
	if err == nil && (miscounted || !bytes.Equal(got, want)) {
		return errors.New("records are missing")
	}
	return err
}
