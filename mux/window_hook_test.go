package mux

import (
	"reflect"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type (
	streamWith[C any]        struct{ receiveStr *struct{ flowController C } } //nolint:unused // found by name
	controllerWith[M, V any] struct {
		mutex               M //nolint:unused // found by name
		allowWindowIncrease V //nolint:unused // found by name
	}
)

func TestTheWindowHookIsFoundOnlyWhereItFits(t *testing.T) {
	require.NotNil(t, streamWindowHook, "quic-go has changed its flow controller")
	assert.NotNil(t, findWindowHook(reflect.TypeFor[streamWith[*controllerWith[sync.Mutex, func(int64) bool]]]()))
	for name, stream := range map[string]reflect.Type{
		"no fields":     reflect.TypeFor[struct{}](),
		"an interface":  reflect.TypeFor[streamWith[sync.Locker]](),
		"another lock":  reflect.TypeFor[streamWith[*controllerWith[sync.RWMutex, func(int64) bool]]](),
		"another size":  reflect.TypeFor[streamWith[*controllerWith[sync.Mutex, func(int32) bool]]](),
		"no result":     reflect.TypeFor[streamWith[*controllerWith[sync.Mutex, func(int64)]]](),
		"no such thing": reflect.TypeFor[streamWith[*controllerWith[sync.Mutex, bool]]](),
	} {
		assert.Nil(t, findWindowHook(stream), name)
	}
}

func TestWithoutTheHookEachStreamHasAnEvenShare(t *testing.T) {
	hook := streamWindowHook
	defer func() { streamWindowHook = hook }()
	streamWindowHook = nil
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		near, far := bothEnds(t, a, b, Sink)
		unread := stall(t, near, far, make([]byte, 2*maxStreamWindow))
		assert.Greater(t, unread, firstStreamWindow, "the window did not grow")
		assert.Less(t, unread, maxUnread/maxLinkStreams+2*packetSize)
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
	})
}
