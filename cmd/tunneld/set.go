package main

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

func (a *app) setCommand() *cobra.Command {
	changes := settings.Values{}
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Show or change this machine's preferences",
		Long: `Change the preferences that the flags name, and show them all. A change holds
at once and lasts across restarts. Only --fwmark interrupts traffic.

The operator may do without sudo all that root may, except change the operator.`,
		Example: `  tunneld set
  sudo tunneld set --operator $USER
  sudo tunneld set --dns=false --log-level debug`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var values settings.Values
			if len(changes) == 0 {
				values, err = api.GetSettings.Call(cmd.Context(), a.client(), api.None{})
			} else {
				values, err = api.ChangeSettings.Call(cmd.Context(), a.client(), changes)
			}
			if err != nil {
				return err
			}
			return report(a, values, printSettings)
		},
	}
	settingFlags(cmd.Flags(), changes)
	return cmd
}

func printSettings(p *printer, values settings.Values) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		text := cmp.Or(settings.Text(values[name]), "none")
		if name == settings.LogLevel.Name {
			text = strings.ToLower(text) // as the flag takes it, and not as a line of the log has it
		}
		p.line("%-12s %s", name, text)
	}
}

// settingFlags gives each setting that lacks one a flag, which stores into values.
func settingFlags(flags *pflag.FlagSet, values settings.Values) {
	for _, option := range settings.All {
		if flags.Lookup(option.Name) != nil {
			continue
		}
		flag := flags.VarPF(parsed(new(json.RawMessage), "", func(text string) (_ json.RawMessage, err error) {
			values[option.Name], err = option.Parse(text)
			return values[option.Name], err
		}), option.Name, "", option.Usage)
		if option.Switch {
			flag.NoOptDefVal = "true"
		}
	}
}
