package splice

import (
	"sync"

	"golang.org/x/sync/semaphore"
)

// A fast stream costs far less in large pieces. Few streams are fast at once, so they
// borrow large buffers, of which the whole process has maxLoans.
const (
	smallSize = 32 << 10
	largeSize = 256 << 10
	maxLoans  = 16
)

var (
	loans        = semaphore.NewWeighted(maxLoans)
	largeBuffers = sync.Pool{New: func() any { return new([largeSize]byte) }}
)

// A buffer is large for as long as reads would fill a small one.
type buffer struct {
	small []byte
	large *[largeSize]byte // or nil
}

// after returns the room for the read that follows one of n bytes.
func (b *buffer) after(n int) []byte {
	if n < smallSize {
		b.shrink()
	} else if b.large == nil && loans.TryAcquire(1) {
		b.large = largeBuffers.Get().(*[largeSize]byte)
	}
	if b.large != nil {
		return b.large[:]
	}
	return b.small
}

func (b *buffer) shrink() {
	if b.large != nil {
		largeBuffers.Put(b.large)
		b.large = nil
		loans.Release(1)
	}
}
