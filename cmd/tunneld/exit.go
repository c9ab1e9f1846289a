package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

const errorPrefix = "tunneld: "

// A failure is an error from a command's RunE. Every other error, from cobra or
// from a command's Args or PreRunE, is wrong usage.
type failure struct{ error }

// run runs a command line, and returns its exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.stdout.w)
	root.SetErr(a.stderr.w)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	sortErrors(root)

	cmd, err := root.ExecuteContextC(api.OnChange(ctx, a.noteChange))
	if err == nil {
		return exitDone
	}
	// errors.Join parts its errors by line breaks, which the printer would blank.
	a.stderr.line("%s%s", errorPrefix, strings.ReplaceAll(err.Error(), "\n", "; "))
	if failed, ok := errors.AsType[failure](err); ok {
		if api.CodeOf(failed.error) == api.CodeNoDaemon {
			a.stderr.paragraph(a.blockAdvice()...)
		}
		return exitFailed
	}
	a.stderr.line("Run `%s --help` for usage.", cmd.CommandPath())
	return exitUsage
}

// sortErrors marks the failures of cmd and of the commands under it. It also
// refuses unknown words, for which cobra would print help and succeed.
func sortErrors(cmd *cobra.Command) {
	switch run := cmd.RunE; {
	case run != nil:
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			switch err := run(cmd, args); {
			case err == nil:
				return nil
			case errors.Is(err, context.Canceled):
				return failure{errors.New("interrupted")}
			default:
				return failure{err}
			}
		}
	case cmd.Name() == "help":
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			topic, rest, _ := cmd.Root().Find(args)
			return noCommand(topic, rest)
		}
	case cmd.Run == nil:
		cmd.Args = noCommand
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		sortErrors(sub)
	}
}

// noCommand refuses what is left after the last known command.
func noCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %.40q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("unknown command %.40q", args[0])
}

// takes accepts exactly the arguments that it names.
func takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("missing %s", strings.Join(names[len(args):], " and "))
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %.40q", args[len(names)])
		}
		return nil
	}
}
