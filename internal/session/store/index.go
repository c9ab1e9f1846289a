package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"strconv"

	"go.etcd.io/bbolt"

	"tunneld/internal/session/roster"
)

// BlockSize is how many sequence numbers of a chain make one block of the history.
const BlockSize = 1024

// A Tally sums up the events of a chain or a block, so that two admins can tell where
// their logs differ without reading them. An epoch of level 1 counts as a chain.
type Tally struct {
	Count uint64 `json:"count"`
	Sum   uint64 `json:"sum"` // of the hashes of their keys
}

func (t Tally) plus(other Tally) Tally { return Tally{t.Count + other.Count, t.Sum + other.Sum} }

// indexed reports whether the file has the format in which the history has an index.
func indexed(tx *bbolt.Tx) bool {
	version, _ := meta.get(tx, versionKey) // Open has checked it
	return string(version) != strconv.Itoa(firstFormat)
}

// beginIndex moves the file to that format. Earlier versions have kept no counts.
func beginIndex(tx *bbolt.Tx) error {
	err := errors.Join(meta.put(tx, versionKey, []byte(strconv.Itoa(formatVersion))), history.recount(tx), removed.recount(tx))
	if err != nil {
		return err
	}
	return history.each(tx, func(_, text []byte) error {
		var e roster.Event
		if err := json.Unmarshal(text, &e); err != nil {
			return err
		}
		return index(tx, e)
	})
}

// index takes note of an event that is new in the history.
func index(tx *bbolt.Tx, e roster.Event) error {
	key, hash := bigEndian(e.Epoch, e.Seq/BlockSize), sha256.Sum256(eventKey(e))
	tally, err := getJSON[Tally](tx, blocks, key)
	err = errors.Join(err, putJSON(tx, blocks, key, tally.plus(Tally{1, binary.BigEndian.Uint64(hash[:])})))
	if label := []byte(e.Detail); e.Kind == roster.EventPolicy && roster.PolicyHash(e.Detail) != "" && !policies.has(tx, label) {
		err = errors.Join(err, lacking.put(tx, label, nil))
	}
	return err
}

// Tallies returns that of each block, by chain and then by the block's number. A session
// at level 1 may have none.
func (s *Store) Tallies() (map[uint64]map[uint64]Tally, error) {
	chains := make(map[uint64]map[uint64]Tally)
	return chains, s.view(func(tx *bbolt.Tx) error {
		return blocks.each(tx, func(key, text []byte) error {
			var tally Tally
			chain, number := binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])
			if chains[chain] == nil {
				chains[chain] = make(map[uint64]Tally)
			}
			err := json.Unmarshal(text, &tally)
			chains[chain][number] = tally
			return err
		})
	})
}

// Total returns the tally of a chain that has these blocks.
func Total(blocks map[uint64]Tally) (total Tally) {
	for _, tally := range blocks {
		total = total.plus(tally)
	}
	return total
}

// Block returns the first events of a block, up to limit.
func (s *Store) Block(chain, number uint64, limit int) ([]roster.Event, error) {
	return read(s, func(tx *bbolt.Tx) (events []roster.Event, _ error) {
		raw := tx.Bucket([]byte(history))
		if raw == nil {
			return nil, nil
		}
		c, prefix := raw.Cursor(), bigEndian(chain)
		for key, stored := c.Seek(bigEndian(chain, number*BlockSize)); len(events) < limit &&
			bytes.HasPrefix(key, prefix) && binary.BigEndian.Uint64(key[8:])/BlockSize == number; key, stored = c.Next() {
			var e roster.Event
			text, err := history.unseal(key, stored)
			if err := errors.Join(err, json.Unmarshal(text, &e)); err != nil {
				return nil, err
			}
			events = append(events, e)
		}
		return events, nil
	})
}

// LackingPolicies returns the labels that the history mentions, and has no text for.
func (s *Store) LackingPolicies() ([]string, error) {
	return read(s, func(tx *bbolt.Tx) (labels []string, err error) {
		err = lacking.each(tx, func(label, _ []byte) error {
			labels = append(labels, string(label))
			return nil
		})
		return labels, err
	})
}
