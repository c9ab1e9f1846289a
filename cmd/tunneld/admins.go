package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/identity"
	"tunneld/internal/api"
)

func (a *app) adminsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admins",
		Short: "List, add and remove those who may change the session",
		Long: `List the members that may change the session. At first that is the host alone.
Any one admin is enough for a change, and they need not be on at the same time.`,
		Example: `  tunneld admins
  sudo tunneld admins add desk`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListAdmins, api.None{}, printAdmins)
		},
	}
	cmd.AddCommand(a.adminsAddCommand(), a.adminsRemoveCommand(), a.adminsSilenceCommand())
	return cmd
}

func printAdmins(p *printer, list api.Admins) {
	var rows [][]cell
	for _, admin := range list.Admins {
		since, signed := "the start", ""
		if !admin.Since.IsZero() {
			since = admin.Since.Local().Format(time.DateOnly)
		}
		if !admin.Signed.IsZero() {
			signed = roughly(time.Since(admin.Signed)) + " ago"
		}
		rows = append(rows, plainCells(admin.Name, admin.ID.Short(), string(admin.Role), since, signed))
	}
	p.table([]string{"NAME", "ID", "ROLE", "SINCE", "LAST SIGNED"}, rows)
	var facts []string
	if list.RecoveryKey != (identity.ID{}) {
		facts = append(facts, fmt.Sprintf("The recovery key is %s.", list.RecoveryKey.Short()))
	}
	if list.Silence > 0 {
		facts = append(facts, describeSilence(list))
	}
	p.paragraph(facts...)
	p.paragraph(list.Notices...)
}

func describeSilence(list api.Admins) string {
	does := "says so"
	if list.Strict {
		does = "denies all traffic until it does"
	}
	return fmt.Sprintf("A member that hears from no admin for %s %s.", roughly(list.Silence), does)
}

func (a *app) adminsAddCommand() *cobra.Command {
	var req api.AddAdminRequest
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Let a member change the session",
		Long: `Give a member all of the host's commands. With --only admit, it can only redeem
the invites of others, remove ephemeral members and serve the self-service page,
which suits a machine that is always on. This moves the session to level 2: see
"tunneld level".`,
		Example: `  sudo tunneld admins add desk
  sudo tunneld admins add vps --only admit`,
		Args: takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Member = args[0]
			return ask(a, cmd, api.AddAdmin, req, printAdmins)
		},
	}
	cmd.Flags().Var(parsed(&req.Role, "", parseLimitedRole), "only", "give only this `right`, which must be admit")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func parseLimitedRole(text string) (api.AdminRole, error) {
	if !strings.EqualFold(text, string(api.AdminAdmit)) {
		return "", errors.New("want admit")
	}
	return api.AdminAdmit, nil
}

func (a *app) adminsRemoveCommand() *cobra.Command {
	var req api.RemoveAdminRequest
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Take an admin's rights away for good",
		Long: `Make an admin an ordinary member, revoke its invites, and show what it did lately.
Its changes stand as far as this machine has seen them, and all others are void, so
run this on an admin that is up to date.

Look at "tunneld log" first: members that it removed can be brought back as they
were only now, by --undo-removals.`,
		Example: `  sudo tunneld admins remove desk
  sudo tunneld admins remove stolen-laptop --undo-removals 2d`,
		Args: takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Member = args[0]
			return ask(a, cmd, api.RemoveAdmin, req, printReview)
		},
	}
	undoRemovalsFlag(cmd, &req.UndoRemovals)
	return cmd
}

func undoRemovalsFlag(cmd *cobra.Command, period *time.Duration) {
	cmd.Flags().Var(parsed(period, "", parseDuration), "undo-removals", "bring back the members that were removed in this last `time`, such as 12h or 2d")
}

func printReview(p *printer, review api.Review) {
	if len(review.Former) > 0 {
		p.line("No longer an admin: %s.", memberNames(review.Former))
	}
	if len(review.Returned) > 0 {
		p.line("Members again: %s.", memberNames(review.Returned))
	}
	period := roughly(time.Since(review.Since))
	if len(review.Deeds) > 0 {
		p.paragraph(fmt.Sprintf("Their changes of the last %s:", period))
		printDeeds(p, review)
	} else if len(review.Former) > 0 {
		p.line("The log shows no change of theirs in the last %s.", period)
	}
	p.paragraph(review.Notices...)
}

func printDeeds(p *printer, review api.Review) {
	var (
		rows   [][]cell
		advice []string
	)
	for _, deed := range review.Deeds {
		rows = append(rows, plainCells(deed.Time.Local().Format(time.DateTime), deed.Admin, deed.Kind, deed.Name, deed.Detail))
		if line := fmt.Sprintf("To undo %q: %s.", deed.Kind, deed.Undo); !slices.Contains(advice, line) {
			advice = append(advice, line)
		}
	}
	p.table([]string{"TIME", "ADMIN", "EVENT", "MEMBER", "DETAIL"}, rows)
	if review.Earlier > 0 {
		p.line("`tunneld log` has %s.", count(review.Earlier, "earlier one"))
	}
	p.paragraph(advice...)
}

func memberNames(members []api.Member) string {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	return strings.Join(names, ", ")
}

func (a *app) adminsSilenceCommand() *cobra.Command {
	var req api.SilenceRequest
	cmd := &cobra.Command{
		Use:   "silence DURATION",
		Short: "Set how long members may hear from no admin",
		Long: `A member that has heard from no admin for this long says so, since it may have
missed a removal. The default is 7d. With --strict it also denies all traffic until
it hears from one, so keep an admin on. This moves the session to level 2.`,
		Example: `  sudo tunneld admins silence 30d
  sudo tunneld admins silence 12h --strict`,
		Args: takes("DURATION"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.After, err = parseDuration(strings.TrimSpace(args[0]))
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.SetSilence, req, func(p *printer, list api.Admins) { p.line("%s", describeSilence(list)) })
		},
	}
	cmd.Flags().BoolVar(&req.Strict, "strict", false, "deny all traffic after that time")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}
