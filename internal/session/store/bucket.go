package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// A bucket is a bbolt bucket that is made on first use, and whose values end in
// a checksum of key and value: bbolt itself checks only its two meta pages.
type bucket string

const (
	meta    bucket = "meta"
	updates bucket = "roster"  // a counter to a roster.Update
	history bucket = "history" // epoch, sequence number and time to a roster.Event
	removed bucket = "removed" // the ID of each member that history shows as removed, to the admin that did it
	recent  bucket = "recent"  // an ID to a Recent
	direct  bucket = "direct"  // an ID to the addresses that `connect` gave
	grants  bucket = "grants"  // an ID to a Grant

	policies bucket = "policies" // a roster.PolicyLabel to its text
	blocks   bucket = "blocks"   // an epoch and the number of a block of history to its Tally
	lacking  bucket = "lacking"  // the labels that history has and policies has not
)

// The keys of meta.
var (
	versionKey = []byte("version")
	seedKey    = []byte("key")
	sessionKey = []byte("session")
	headKey    = []byte("head")
	joinKey    = []byte("join")
	clientKey  = []byte("client")
	acmeKey    = []byte("acme")
	prefsKey   = []byte("prefs")

	inventoryKey = []byte("inventory")
)

func checksum(key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value))
}

func (b bucket) unseal(key, stored []byte) ([]byte, error) {
	size := len(stored) - crc32.Size
	if size < 0 || !bytes.Equal(stored[size:], checksum(key, stored[:size])) {
		return nil, fmt.Errorf("a checksum in %q is wrong", b)
	}
	return stored[:size], nil
}

func (b bucket) put(tx *bbolt.Tx, key, value []byte) error {
	raw, err := tx.CreateBucketIfNotExists([]byte(b))
	if err != nil {
		return err
	}
	return raw.Put(key, append(bytes.Clone(value), checksum(key, value)...))
}

// append puts value after all that were appended before.
func (b bucket) append(tx *bbolt.Tx, value []byte) error {
	raw, err := tx.CreateBucketIfNotExists([]byte(b))
	if err != nil {
		return err
	}
	n, err := raw.NextSequence()
	return errors.Join(err, b.put(tx, binary.BigEndian.AppendUint64(nil, n), value))
}

// get returns nil if there is no such key. A value lives as long as tx.
func (b bucket) get(tx *bbolt.Tx, key []byte) ([]byte, error) {
	if raw := tx.Bucket([]byte(b)); raw != nil {
		if stored := raw.Get(key); stored != nil {
			return b.unseal(key, stored)
		}
	}
	return nil, nil
}

func (b bucket) has(tx *bbolt.Tx, key []byte) bool {
	raw := tx.Bucket([]byte(b))
	return raw != nil && raw.Get(key) != nil
}

func (b bucket) each(tx *bbolt.Tx, visit func(key, value []byte) error) error {
	raw := tx.Bucket([]byte(b))
	if raw == nil {
		return nil
	}
	return raw.ForEach(func(key, stored []byte) error {
		value, err := b.unseal(key, stored)
		if err != nil {
			return err
		}
		return visit(key, value)
	})
}

func (b bucket) delete(tx *bbolt.Tx, key []byte) error {
	if raw := tx.Bucket([]byte(b)); raw != nil {
		return raw.Delete(key)
	}
	return nil
}

func (b bucket) clear(tx *bbolt.Tx) error {
	if err := tx.DeleteBucket([]byte(b)); !errors.Is(err, bolterrors.ErrBucketNotFound) {
		return err
	}
	return nil
}

func putJSON[T any](tx *bbolt.Tx, b bucket, key []byte, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return b.put(tx, key, text)
}

// getJSON returns the zero value if there is no such key.
func getJSON[T any](tx *bbolt.Tx, b bucket, key []byte) (value T, err error) {
	text, err := b.get(tx, key)
	if text != nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

func allJSON[T any](tx *bbolt.Tx, b bucket) (values []T, err error) {
	err = b.each(tx, func(_, text []byte) error {
		values = append(values, *new(T))
		return json.Unmarshal(text, &values[len(values)-1])
	})
	return values, err
}

// read returns what load finds in the store.
func read[T any](s *Store, load func(*bbolt.Tx) (T, error)) (value T, err error) {
	err = s.view(func(tx *bbolt.Tx) error {
		value, err = load(tx)
		return err
	})
	return value, err
}
