package main

import (
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) logCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "log",
		Short: "Show what changed in the session, when, and who did it",
		Long: `Show the changes to the session, the oldest first. The host and other admins have
them all, and other members at least the last 500. Times come from the clock of
the admin that signed. A change that a revocation has undone is marked "void".`,
		Example: "  sudo tunneld log",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.GetLog, api.None{}, printLog)
		},
	}
}

func printLog(p *printer, log api.Log) {
	var rows [][]cell
	for _, e := range log.Events {
		if e.Void {
			e.Kind += " (void)"
		}
		rows = append(rows, plainCells(e.Time.Local().Format(time.DateTime), e.Admin, e.User, e.Kind, e.Name, e.Detail))
	}
	p.table([]string{"TIME", "ADMIN", "USER", "EVENT", "MEMBER", "DETAIL"}, rows)
}
