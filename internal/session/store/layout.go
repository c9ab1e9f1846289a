package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
)

// bbolt's file format. A page is a header (ID, kind, count, further pages) and
// then count elements.
const (
	headerSize       = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = 56 // followed by its FNV-1a sum
	metaPages        = 2

	branchPage = 0x01
	leafPage   = 0x02
	freePage   = 0x10
	bucketFlag = 0x01
)

var native = binary.NativeEndian

// A layout is a bbolt file, which bbolt itself trusts too far: with one bad meta
// page it silently undoes the last change, and it follows a loop of pages until
// memory runs out. A length out of bounds panics, and is left to Store.guard.
type layout struct {
	file     []byte
	pageSize uint64
	claimed  []bool // by page
}

// checkLayout requires that every page is in the tree or free, exactly once.
func checkLayout(file []byte, pageSize int) error {
	var latest []byte
	for page := range metaPages {
		// This is far smaller than a sector, so a power cut does not tear it.
		m := file[page*pageSize+headerSize:]
		sum := fnv.New64a()
		sum.Write(m[:metaSize])
		if sum.Sum64() != native.Uint64(m[metaSize:]) {
			return fmt.Errorf("the checksum of page %d is wrong", page)
		}
		if latest == nil || native.Uint64(m[48:]) > native.Uint64(latest[48:]) {
			latest = m
		}
	}
	root, free, pages := native.Uint64(latest[16:]), native.Uint64(latest[32:]), native.Uint64(latest[40:])
	if pages > uint64(len(file)/pageSize) {
		return errors.New("it is cut off")
	}
	l := layout{file, uint64(pageSize), make([]bool, pages)}
	if err := errors.Join(l.tree(root), l.freeList(free)); err != nil {
		return err
	}
	if slices.Contains(l.claimed[metaPages:], false) {
		return errors.New("a page is lost")
	}
	return nil
}

func (l layout) claim(id uint64) error {
	if id < metaPages || id >= uint64(len(l.claimed)) || l.claimed[id] {
		return fmt.Errorf("page %d is out of place", id)
	}
	l.claimed[id] = true
	return nil
}

// page claims a page and those that it runs on into.
func (l layout) page(id uint64) ([]byte, error) {
	if err := l.claim(id); err != nil {
		return nil, err
	}
	page := l.file[id*l.pageSize:]
	if native.Uint64(page) != id {
		return nil, fmt.Errorf("page %d has another's number", id)
	}
	more := uint64(native.Uint32(page[12:]))
	for n := range more {
		if err := l.claim(id + 1 + n); err != nil {
			return nil, err
		}
	}
	return slices.Clip(page[:(1+more)*l.pageSize]), nil
}

func kindAndCount(page []byte) (kind uint16, count uint64) {
	return native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
}

func (l layout) tree(id uint64) error {
	page, err := l.page(id)
	if err != nil {
		return err
	}
	kind, count := kindAndCount(page)
	if kind != branchPage || count == 0 {
		return l.leaf(page)
	}
	for n := uint64(0); n < count && err == nil; n++ {
		element := page[headerSize+n*elementSize:]
		_ = element[native.Uint32(element):][:native.Uint32(element[4:])] // the key
		err = l.tree(native.Uint64(element[8:]))
	}
	return err
}

func (l layout) leaf(page []byte) (err error) {
	kind, count := kindAndCount(page)
	if kind != leafPage {
		return errors.New("a page is of the wrong kind")
	}
	for n := uint64(0); n < count && err == nil; n++ {
		element := page[headerSize+n*elementSize:]
		key := element[native.Uint32(element[4:]):]
		value := slices.Clip(key[native.Uint32(element[8:]):][:native.Uint32(element[12:])])
		if native.Uint32(element)&bucketFlag == 0 {
			continue
		}
		if root := native.Uint64(value); root != 0 {
			err = l.tree(root)
		} else {
			err = l.leaf(value[bucketHeaderSize:])
		}
	}
	return err
}

func (l layout) freeList(id uint64) error {
	page, err := l.page(id)
	if err != nil {
		return err
	}
	kind, count := kindAndCount(page)
	if kind != freePage {
		return errors.New("the list of free pages is gone")
	}
	ids := page[headerSize:]
	if count == math.MaxUint16 { // the real count comes first
		count, ids = native.Uint64(ids), ids[8:]
	}
	for n := uint64(0); n < count && err == nil; n++ {
		err = l.claim(native.Uint64(ids[8*n:]))
	}
	return err
}
