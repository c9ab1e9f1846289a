//go:build !linux

package firewall

import (
	"errors"
	"fmt"
)

// A Table does nothing: only Linux has nftables.
type Table struct{}

// Set fails unless c asks for nothing.
func (*Table) Set(_, _ string, c Config) error {
	if c.empty() {
		return nil
	}
	return fmt.Errorf("routing needs Linux: %w", errors.ErrUnsupported)
}

// Caveats finds none.
func (*Table) Caveats() []Caveat { return nil }

// Conflicts finds none.
func Conflicts(string, []Port) ([]Conflict, error) { return nil, nil }
