package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tunneld/internal/base/spelling"
)

const (
	configDir      = "/etc/tunneld"
	variablePrefix = "TUNNELD_"
)

// daemonKeys are the daemon's flags that variables and the file can give, by name.
type daemonKeys map[string]*pflag.Flag

// fillFlags gives the flags that the command line left open their values: from the environment,
// else from the file, else from systemd's credentials. It returns the variables that it does not know.
func (a *app) fillFlags(cmd *cobra.Command) (unknown []string, err error) {
	flags, keys := cmd.Flags(), daemonKeys{}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { keys[f.Name] = f })
	for _, alias := range []string{"help", "no-portmap", "no-spray"} {
		delete(keys, alias)
	}
	if unknown, err = a.fillFromVariables(flags, keys); err != nil {
		return nil, err
	}
	a.locateOwn() // since a variable may have asked for userspace mode
	named := keys["config"]
	delete(keys, named.Name)
	switch {
	case named.Changed:
		err = fillFromFile(flags, keys, named.Value.String())
	case a.stateDir == a.instance.stateDir(): // and so not a user's own daemon
		if err = fillFromFile(flags, keys, filepath.Join(configDir, a.instance.service()+".toml")); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	a.locateOwn()
	if !a.userspace { // which then excludes nothing
		keys["userspace"].Changed = false
	}
	return unknown, errors.Join(err, a.useCredentials(flags))
}

func (a *app) fillFromVariables(flags *pflag.FlagSet, keys daemonKeys) (unknown []string, err error) {
	known := []string{"TUNNELD_SOCKET", "TUNNELD_STATE_DIR", socksPasswordVariable}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		name := variablePrefix + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
		known = append(known, name)
		text := strings.TrimSpace(a.getenv(name))
		// Kubernetes sets TUNNELD_PORT to a URL, in every pod beside a Service of that name.
		if text == "" || keys[key].Changed || key == "port" && strings.Contains(text, "://") {
			continue
		}
		if err := setFlag(flags, keys[key], text); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, pair := range a.environ {
		name, _, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(name, variablePrefix) || slices.Contains(known, name) {
			continue
		}
		if nearest, edits := spelling.Nearest(name, slices.Values(known)); isSlip(name, edits) {
			return nil, fmt.Errorf("unknown variable %s; did you mean %s?", name, nearest)
		}
		unknown = append(unknown, name)
	}
	return unknown, nil
}

// isSlip tells a misspelt variable from a script's own. Two edits make another word of a short one: HOST of PORT.
func isSlip(name string, edits int) bool {
	return edits == 1 || edits == 2 && len(name) > len(variablePrefix+"PORT")
}

func fillFromFile(flags *pflag.FlagSet, keys daemonKeys, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot read the set-up: %w", err)
	}
	defer f.Close()
	text, err := readUpTo(asText(f), maxConfig)
	if errors.Is(err, errTooLarge) {
		return fmt.Errorf("%s has more than %d KiB, which is no set-up; check --config", path, maxConfig>>10)
	} else if err != nil {
		return fmt.Errorf("cannot read the set-up: %w", err)
	}
	entries, err := parseConfig(text)
	if err != nil {
		return fmt.Errorf("%s, %w", path, err)
	}
	for _, e := range entries {
		if err := keys.take(flags, e, filepath.Dir(path)); err != nil {
			return fmt.Errorf("%s, line %d: %w", path, e.line, err)
		}
	}
	return nil
}

// take sets the flag of an entry in a file in dir, unless that is set.
func (keys daemonKeys) take(flags *pflag.FlagSet, e configEntry, dir string) error {
	switch flag := keys[e.key]; {
	case e.key == "socket", e.key == "state-dir", e.key == "instance":
		return fmt.Errorf("%s cannot be in this file, since the other commands need it too; give it as --%[1]s", e.key)
	case e.key == "invite", e.key == "token":
		return fmt.Errorf("unknown key %q; put the secret in a file of its own, and name that with \"%[1]s-file\"", e.key)
	case flag == nil:
		return fmt.Errorf("unknown key %.40q%s", e.key, spelling.Suggest(e.key, maps.Keys(keys)))
	case e.list && flag.Value.Type() != listType:
		return fmt.Errorf("%s takes one value, not a list", e.key)
	case flag.Changed:
		return nil
	}
	for _, text := range e.values {
		if text == "" { // as a template leaves what it has no value for
			continue
		}
		if strings.HasSuffix(e.key, "-file") && !filepath.IsAbs(text) {
			text = filepath.Join(dir, text)
		}
		if err := setFlag(flags, keys[e.key], text); err != nil {
			return fmt.Errorf("%s: %w", e.key, err)
		}
	}
	return nil
}

// setFlag words an error without the flag, which the user did not type.
func setFlag(flags *pflag.FlagSet, flag *pflag.Flag, text string) error {
	err := flags.Set(flag.Name, text)
	if err != nil && flag.Value.Type() == "bool" {
		return errors.New("want true or false")
	}
	return cmp.Or(errors.Unwrap(err), err)
}
