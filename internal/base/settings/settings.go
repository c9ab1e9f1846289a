// Package settings lists what `tunneld set` can change. A new setting is one
// entry here, which gives it its flag, its checks, its place in the API and in
// the store; whatever it governs reads it with [Setting.Of].
package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"tunneld/internal/base/fwmark"
)

// All lists the settings in the order in which they are shown.
var All []Option

// The settings. Their names are stored, and so never change.
var (
	Console = define(Option{Name: "console", Usage: "serve the web console inside the tunnel, to the members that the policy names"}, false, parseSwitch)

	DNS = define(Option{Name: "dns", Usage: "resolve members' names on this machine"}, true, parseSwitch)

	FlowLog = define(Option{Name: "flow-log", Usage: "record each flow on this machine's disk, for \"tunneld flows\""}, false, parseSwitch)

	FlowJournal = define(Option{Name: "flow-journal", Usage: "record each flow in systemd's journal, as JSON"}, false, parseSwitch)

	FwMark = define(Option{Name: "fwmark", Usage: "`bits` of the packet mark that keep a packet out of the tunnel"}, fwmark.Default, fwmark.Parse)

	LogLevel = define(Option{Name: "log-level", Usage: "least `level` to log: debug, info, warn or error"}, slog.LevelInfo, ParseLevel)

	Operator = define(Option{Name: "operator", Usage: "`user` who may make changes without sudo, or \"\" for none", OwnerOnly: true}, "", parseUser)

	PortMap = define(Option{Name: "portmap", Usage: "ask the router to forward the port by PCP, NAT-PMP or UPnP"}, true, parseSwitch)

	RelayLimit = define(Option{Name: "relay-limit", Usage: "`rate` of all that this machine passes on as a relay, such as 20Mbit/s, or none"}, Rate(0), ParseRate)

	Spray = define(Option{Name: "spray", Usage: "try many ports to get through a hard NAT"}, true, parseSwitch)
)

// Values holds settings by name. Any that is missing has its default.
type Values map[string]json.RawMessage

// An Option is what settings of every type have in common.
type Option struct {
	Name, Usage string
	OwnerOnly   bool // not the operator's to change
	Switch      bool // its flag needs no value

	preset json.RawMessage
	parse  func(text string) (json.RawMessage, error)
}

// A Setting is an Option with a value of type T.
type Setting[T any] struct {
	Name   string
	preset T
}

func define[T any](option Option, preset T, parse func(string) (T, error)) Setting[T] {
	_, option.Switch = any(preset).(bool)
	option.preset, _ = json.Marshal(preset)
	option.parse = func(text string) (json.RawMessage, error) {
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}
	All = append(All, option)
	return Setting[T]{option.Name, preset}
}

// Of returns the setting's value.
func (s Setting[T]) Of(values Values) (value T) {
	if json.Unmarshal(values[s.Name], &value) != nil {
		return s.preset
	}
	return value
}

// Put gives the setting a value.
func (s Setting[T]) Put(values Values, value T) { values[s.Name], _ = json.Marshal(value) }

// Parse reads a value as a user types it.
func (o Option) Parse(text string) (json.RawMessage, error) { return o.parse(text) }

// Text returns a value as a user would type it.
func Text(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// Find returns the setting of that name.
func Find(name string) (Option, error) {
	i := slices.IndexFunc(All, func(o Option) bool { return o.Name == name })
	if i < 0 {
		return Option{}, fmt.Errorf("the running daemon has no setting %.40q; if tunneld was upgraded, restart the daemon", name)
	}
	return All[i], nil
}

// Merge returns the defaults, overlaid by each layer in turn.
func Merge(layers ...Values) Values {
	merged := Values{}
	for _, option := range All {
		merged[option.Name] = option.preset
	}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "on", "yes", "1":
		return true, nil
	case "false", "off", "no", "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

// ParseLevel reads a log level in any letter case.
func ParseLevel(text string) (level slog.Level, err error) {
	if level.UnmarshalText([]byte(text)) != nil {
		return level, errors.New("want debug, info, warn or error")
	}
	return level, nil
}

func parseUser(name string) (string, error) {
	_, err := UserID(name)
	return name, err
}

// Nobody is the UserID of the empty name.
const Nobody = -1

// UserID returns the user that a name or a number stands for.
func UserID(name string) (int, error) {
	if name == "" {
		return Nobody, nil
	}
	id := name
	if found, err := user.Lookup(name); err == nil {
		id = found.Uid
	}
	uid, err := strconv.ParseUint(id, 10, 31)
	if err != nil {
		return Nobody, fmt.Errorf("there is no local user %.40q; for a user from a directory service, give the number that `id -u` prints", name)
	}
	return int(uid), nil
}
