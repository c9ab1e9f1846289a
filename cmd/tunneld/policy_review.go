package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/policy"
)

func (a *app) policyWhoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "who TO [PORT]",
		Short: "List all who can reach a machine, and by which rule",
		Long: `List the members, and the subnets without NAT, that the policy in force lets reach
TO, which is a member, an address or "internet". PORT is tcp:N, udp:N, icmp or
files; without it, any port counts. Each has a row for each rule that lets it in.`,
		Example: "  tunneld policy who db1 tcp:5432",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return takes("TO")(cmd, args)
			}
			return takes("TO", "PORT")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return ask(a, cmd, api.WhoReaches, api.WhoRequest{To: args[0], Port: strings.Join(args[1:], "")}, func(p *printer, who api.Reachers) {
				if len(who.Grants) == 0 {
					p.line("No member can reach %s.", strings.Join(args, " on "))
					return
				}
				printGrants(p, who.Grants)
			})
		},
	}
}

// warnOfTests prints what a change of members does to the policy's tests.
func (a *app) warnOfTests(failing []string) {
	for _, text := range failing {
		a.stderr.line("warning: %s", text)
	}
}

func printGrants(p *printer, grants []policy.Grant) {
	var rows [][]cell
	for _, g := range grants {
		rule := "no policy"
		if g.Rule > 0 {
			rule = fmt.Sprintf("%d, on line %d", g.Rule, g.Line)
		}
		if !g.Until.IsZero() {
			rule += ", until " + g.Until.Format(time.RFC3339)
		}
		rows = append(rows, []cell{{text: g.Name}, {text: cmp.Or(g.User, "-")}, {text: strings.Join(g.Ports, " ")}, {text: rule}})
	}
	p.table([]string{"NAME", "USER", "PORTS", "RULE"}, rows)
}

func (a *app) policyDiffCommand() *cobra.Command {
	var req api.PolicyRequest
	cmd := &cobra.Command{
		Use:   "diff FILE",
		Short: "Show the access that a policy would add and take away",
		Long: `Compare a policy with the one in force, for the members as they are now, and
change nothing. Lines with + are access that it adds, and lines with - access that
it takes away. The exit status is 1 only if "policy set" would refuse it for an
error or a failing test. A FILE of - is stdin.`,
		Example: "  sudo tunneld policy diff policy.toml",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Source, err = a.readPolicy(args[0]); err != nil {
				return err
			}
			diff, err := api.DiffPolicy.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			err = report(a, diff, func(p *printer, diff api.PolicyDiff) {
				a.printProblems(args[0], diff.Report)
				printPolicyDiff(p, diff)
			})
			return cmp.Or(unfit(diff.Report, ""), err)
		},
	}
	allowMissingFlag(cmd, &req)
	return cmd
}

func printPolicyDiff(p *printer, diff api.PolicyDiff) {
	for _, c := range diff.Changes {
		sign, when, terms := "-", "from", ""
		if c.Added {
			sign, when = "+", "until"
		}
		if c.SameUser {
			terms = ", where both have the same user"
		} else if c.OtherUser {
			terms = ", unless both have the same user"
		}
		if !c.Date.IsZero() {
			terms += fmt.Sprintf(", %s %s", when, c.Date.Format(time.RFC3339))
		}
		p.line("%s %s -> %s: %s%s", sign, strings.Join(c.From, ", "), strings.Join(c.To, ", "), strings.Join(c.Ports, " "), terms)
	}
	for _, c := range diff.Routes {
		sign := "-"
		if c.Added {
			sign = "+"
		}
		p.line("%s %s routes %s", sign, c.Via, c.Route)
	}
	if len(diff.Changes)+len(diff.Routes) == 0 && len(diff.Report.Errors) == 0 {
		p.line("It would change no member's access.")
	}
	if diff.Isolates && !diff.Isolated {
		p.line("Members with no rule between them would have no path to each other.")
	} else if diff.Isolated && !diff.Isolates {
		p.line("Members with no rule between them could again learn each other's real address.")
	}
}
