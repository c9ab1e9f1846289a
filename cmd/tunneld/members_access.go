package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

const dateAndMinute = "2006-01-02 15:04"

func (a *app) membersExpireCommand() *cobra.Command {
	var req api.ExpireRequest
	cmd := &cobra.Command{
		Use:   "expire NAME WHEN",
		Short: "Set when a member's access ends, or renew it",
		Long: `Set when a member's access ends. WHEN is a time from now such as 12h, 7d or 2w, a
date, "now" or "never". A date is in this machine's time zone, and means the end
of that day unless it has a time.

Every machine heeds the date by its own clock, even with no admin on. The member
keeps its name and address, and comes back by itself when given a later date.
This moves the session to level 2.`,
		Example: `  sudo tunneld members expire contractor 2w
  sudo tunneld members expire contractor 2030-03-31
  sudo tunneld members expire contractor never`,
		Args: takes("NAME", "WHEN"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.Member = args[0]
			req.Until, err = parseEnd(args[1], time.Now())
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return ask(a, cmd, api.ExpireMember, req, printAccess) },
	}
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

// parseEnd returns the zero time for never.
func parseEnd(text string, now time.Time) (time.Time, error) {
	switch text = strings.ToUpper(strings.TrimSpace(text)); text {
	case "NEVER":
		return time.Time{}, nil
	case "NOW":
		return now, nil
	}
	if d, err := parseDuration(text); err == nil {
		return now.Add(d), nil
	}
	for _, layout := range []string{time.DateOnly, dateAndMinute, time.DateTime, "2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		end, err := time.ParseInLocation(layout, text, now.Location())
		if layout == time.DateOnly {
			end = end.AddDate(0, 0, 1).Add(-time.Second)
		}
		switch {
		case err != nil:
		case !end.After(now):
			return time.Time{}, fmt.Errorf("%s has passed; to end the access at once, write now", text)
		case end.Sub(now) > maxDuration:
			return time.Time{}, fmt.Errorf("%s is more than %d days away; for no end, write never", text, maxDuration/day)
		default:
			return end, nil
		}
	}
	return time.Time{}, fmt.Errorf("WHEN is a time such as 12h, 7d or 2w, a date such as %s, now or never, and not %.40q",
		now.AddDate(0, 1, 0).Format(time.DateOnly), strings.ToLower(text))
}

func (a *app) membersApproveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "approve NAME",
		Short: "Let in a machine that waits for approval",
		Long: `Let in a machine that joined by "tunneld invite --approve". It chose its own name,
so compare its ID with the one that its owner sees. "tunneld members remove" turns it away.`,
		Example: "  sudo tunneld members approve laptop",
		Args:    takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.ApproveMember, api.MemberRequest{Member: args[0]}, printAccess)
		},
	}
}

func printAccess(p *printer, m api.Listing) {
	switch {
	case m.Inactive != "":
		p.line("%s", sentence("No access: "+m.Why))
	case m.Ends.IsZero():
		p.line("%s has access, with no end date.", m.Name)
	default:
		p.line("%s has access for %s, until %s.", m.Name, roughly(time.Until(m.Ends)), m.Ends.Local().Format(dateAndMinute+" MST"))
	}
}

// accessText is empty for a member whose access has no end.
func accessText(m api.Member) string {
	switch {
	case m.Inactive != "":
		return inactivityText(m.Inactive)
	case m.Ends.IsZero():
		return ""
	}
	return "until " + m.Ends.Local().Format(dateAndMinute)
}

func inactivityText(why api.Inactivity) string {
	return cmp.Or(map[api.Inactivity]string{
		api.InactivePending: "awaits approval",
		api.InactiveEnded:   "access ended",
		api.InactiveGateway: "gateway has no access",
	}[why], "no access")
}

// withoutEmpty leaves out those of the optional columns that no row fills.
func withoutEmpty(headings []string, rows [][]cell, optional ...string) ([]string, [][]cell) {
	for _, heading := range optional {
		i := slices.Index(headings, heading)
		if slices.ContainsFunc(rows, func(row []cell) bool { return row[i].text != "" }) {
			continue
		}
		headings = slices.Delete(headings, i, i+1)
		for r := range rows {
			rows[r] = slices.Delete(rows[r], i, i+1)
		}
	}
	return headings, rows
}
