package mux

import (
	"reflect"
	"sync"

	"github.com/quic-go/quic-go"
)

// A windowHook leads to the veto that each of quic-go's flow controllers has over its
// window's growth, but that its Config offers only for the connection's. It holds
// the paths to two private fields.
type windowHook struct{ mutex, veto []int }

// streamWindowHook is nil if the program was built with a quic-go that lacks those fields.
var streamWindowHook = findWindowHook(reflect.TypeFor[quic.Stream]())

func findWindowHook(stream reflect.Type) *windowHook {
	mutex, mutexType := findField(stream, "receiveStr", "flowController", "mutex")
	veto, vetoType := findField(stream, "receiveStr", "flowController", "allowWindowIncrease")
	if mutexType != reflect.TypeFor[sync.Mutex]() || vetoType == nil || !isVeto(vetoType) {
		return nil
	}
	return &windowHook{mutex, veto}
}

// findField follows names through structs and pointers to them. It returns nils if one is missing.
func findField(t reflect.Type, names ...string) (path []int, _ reflect.Type) {
	for _, name := range names {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return nil, nil
		}
		field, ok := t.FieldByName(name)
		if !ok {
			return nil, nil
		}
		path, t = append(path, field.Index...), field.Type
	}
	return path, t
}

// isVeto reports whether t is func(int64) bool, whatever the name of the int64.
func isVeto(t reflect.Type) bool {
	return t.Kind() == reflect.Func && t.NumIn() == 1 && t.In(0).Kind() == reflect.Int64 &&
		t.NumOut() == 1 && t.Out(0).Kind() == reflect.Bool
}

// set has q ask allow before its window grows by so many bytes.
func (h *windowHook) set(q *quic.Stream, allow func(bytes int64) bool) {
	stream := reflect.ValueOf(q).Elem()
	mu := (*sync.Mutex)(stream.FieldByIndex(h.mutex).Addr().UnsafePointer())
	mu.Lock()
	defer mu.Unlock()
	*(*func(int64) bool)(stream.FieldByIndex(h.veto).Addr().UnsafePointer()) = allow
}
