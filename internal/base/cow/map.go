// Package cow has a map whose copies share their memory until it is written to.
package cow

import (
	"hash/maphash"
	"iter"
	"maps"
)

const shards = 256

var seed = maphash.MakeSeed()

// A Map is copied in constant time, and the first write to a copy costs a small
// share of its size. Once it has been cloned it must not be written to, and may
// be read from any goroutine. The zero value is empty.
type Map[K comparable, V any] struct {
	shards [shards]map[K]V
	own    [shards]bool // not shared with another Map
}

// Clone returns a copy that may be written to.
func (m *Map[K, V]) Clone() *Map[K, V] { return &Map[K, V]{shards: m.shards} }

// Get returns the zero V for a key that is missing.
func (m *Map[K, V]) Get(key K) V { return m.shards[maphash.Comparable(seed, key)%shards][key] }

// Put sets the value of a key.
func (m *Map[K, V]) Put(key K, value V) { m.writable(key)[key] = value }

// Delete removes a key.
func (m *Map[K, V]) Delete(key K) { delete(m.writable(key), key) }

// All yields every entry, in no order.
func (m *Map[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, shard := range &m.shards {
			for key, value := range shard {
				if !yield(key, value) {
					return
				}
			}
		}
	}
}

func (m *Map[K, V]) writable(key K) map[K]V {
	i := maphash.Comparable(seed, key) % shards
	if !m.own[i] {
		private := make(map[K]V, len(m.shards[i])+1)
		maps.Copy(private, m.shards[i])
		m.shards[i], m.own[i] = private, true
	}
	return m.shards[i]
}
