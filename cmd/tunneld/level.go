package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) levelCommand() *cobra.Command {
	var req api.LevelRequest
	cmd := &cobra.Command{
		Use:   "level [LEVEL]",
		Short: "Show or raise the session's level",
		Long: `A session starts at level 1, which every version of tunneld speaks. Level 2 has
several admins and a recovery key, and forgets old removals. A command that needs it
raises the level by itself, and names any member or server that is too old. A
session never moves back.`,
		Example: `  tunneld level
  sudo tunneld level 2`,
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if len(args) == 0 && !req.Force {
				return nil
			}
			if err := takes("LEVEL")(cmd, args); err != nil {
				return err
			}
			if req.Level, err = strconv.Atoi(args[0]); err != nil {
				return fmt.Errorf("a level is a number such as 2, not %.40q", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return ask(a, cmd, api.GetLevel, api.None{}, printLevel)
			}
			return ask(a, cmd, api.RaiseLevel, req, printLevel)
		},
	}
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func forceLevelFlag(cmd *cobra.Command, force *bool) {
	cmd.Flags().BoolVar(force, "force", false, "raise the level even if that cuts off members or servers that are too old")
}

func printLevel(p *printer, level api.Level) {
	p.line("The session is at level %d.", level.Level)
	if len(level.OldMembers) > 0 {
		p.line("Members too old for level %d: %s.", level.Highest, strings.Join(level.OldMembers, ", "))
	}
	if len(level.OldServers) > 0 {
		p.line("Servers too old for level %d: %s.", level.Highest, strings.Join(level.OldServers, ", "))
	}
}
