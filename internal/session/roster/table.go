package roster

import (
	"iter"

	"github.com/google/btree"
)

// A table is an ordered set whose copies share their memory. Only a table
// fresh from newTable or clone may be written to.
type table[T any] struct{ tree *btree.BTreeG[*T] }

func newTable[T any](compare func(a, b *T) int) table[T] {
	const degree = 16
	return table[T]{btree.NewG(degree, func(a, b *T) bool { return compare(a, b) < 0 })}
}

func (t table[T]) clone() table[T] {
	// Clone writes to its receiver, which other goroutines may be cloning too.
	private := *t.tree
	return table[T]{private.Clone()}
}

func (t table[T]) len() int { return t.tree.Len() }

// put returns whether item took the place of another.
func (t table[T]) put(item *T) bool {
	_, replaced := t.tree.ReplaceOrInsert(item)
	return replaced
}

func (t table[T]) delete(key *T) { t.tree.Delete(key) }

func (t table[T]) has(key T) bool { return t.tree.Has(&key) }

// get returns the table's own item, which must not be written to, or nil.
func (t table[T]) get(key *T) *T {
	found, _ := t.tree.Get(key)
	return found
}

func (t table[T]) each(visit func(*T)) {
	t.tree.Ascend(func(item *T) bool {
		visit(item)
		return true
	})
}

// from yields the items that are not below first.
func (t table[T]) from(first T) iter.Seq[T] {
	return func(yield func(T) bool) {
		t.tree.AscendGreaterOrEqual(&first, func(item *T) bool { return yield(*item) })
	}
}

func (t table[T]) find(key T) (item T, ok bool) {
	if found, ok := t.tree.Get(&key); ok {
		return *found, true
	}
	return item, false
}

func (t table[T]) all() iter.Seq[T] {
	return func(yield func(T) bool) {
		t.tree.Ascend(func(item *T) bool { return yield(*item) })
	}
}
