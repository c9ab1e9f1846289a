// Package fwmark is the packet mark that keeps our own traffic out of the tunnel.
package fwmark

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
)

// A Mark is some bits of the kernel's packet mark. A packet that has them all
// skips the tunnel. The other bits are other programs', and are neither read nor
// changed.
type Mark uint32

// Default is a bit that the programs listed in docs/routes.md leave alone.
const Default Mark = 0x1000

// Sockets, routing rules and the firewall must agree, so a process has one mark.
var processMark atomic.Uint32

// Current returns the mark of our sockets.
func Current() Mark { return cmp.Or(Mark(processMark.Load()), Default) }

// Set changes the mark. Sockets that are open keep the old one.
func Set(m Mark) { processMark.Store(uint32(m)) }

// Parse reads a number as iptables and ip do.
func Parse(text string) (Mark, error) {
	bits, err := strconv.ParseUint(text, 0, 32)
	if err != nil || bits == 0 {
		return 0, errors.New("want one or more of 32 bits, such as 0x1000")
	}
	return Mark(bits), nil
}

func (m Mark) String() string { return fmt.Sprintf("%#x", uint32(m)) }

// MarshalText implements [encoding.TextMarshaler].
func (m Mark) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *Mark) UnmarshalText(text []byte) (err error) {
	*m, err = Parse(string(text))
	return err
}
