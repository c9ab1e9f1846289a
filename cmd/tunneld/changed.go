package main

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// noteChange hears of each step of a command that could have changed something.
func (a *app) noteChange(changed bool) {
	a.changed = new(changed || a.changed != nil && *a.changed)
}

// withChanged is a result, with "changed" as its first field unless that is nil.
type withChanged[T any] struct {
	changed *bool
	result  T
}

func (w withChanged[T]) MarshalJSON() ([]byte, error) {
	object, err := json.Marshal(w.result)
	if err != nil || w.changed == nil {
		return object, err
	}
	rest := bytes.TrimPrefix(object, []byte("{"))
	if string(rest) == "}" {
		return fmt.Appendf(nil, `{"changed":%t}`, *w.changed), nil
	}
	return fmt.Appendf(nil, `{"changed":%t,%s`, *w.changed, rest), nil
}
