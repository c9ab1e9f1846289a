package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/policy"
)

func (a *app) policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Say which members may reach what",
		Long: `With no policy, members may reach each other. With one, only what it allows
gets through, and the replies to it. A policy is a TOML file:

  [groups]
  admins = ["laptop", "desk"]

  [[allow]]
  from = ["group:admins"]          # names, group:G, tag:T, user:U, sso:G or "*"
  to = ["tag:db", "10.20.0.0/24"]  # the same, a subnet, "internet" or "self"
  ports = ["tcp:5432", "udp:6000-6100", "icmp"]   # also "files", or "*"
  until = 2031-03-01               # optional: the rule's last day, in UTC

  [[test]]
  from = "laptop"
  to = "db1"
  port = "tcp:22"
  expect = "deny"`,
		Example: "  sudo tunneld policy set policy.toml   # on the host\n  tunneld policy explain laptop db1 tcp:5432",
	}
	cmd.AddCommand(a.policyCheckCommand(), a.policyClearCommand(), a.policyDiffCommand(), a.policyExplainCommand(),
		a.policySetCommand(), a.policyShowCommand(), a.policyWhoCommand())
	return cmd
}

func (a *app) policyCheckCommand() *cobra.Command {
	var req api.PolicyRequest
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy and run its tests, changing nothing",
		Long: `Check a policy against the session's members, and run its tests. With no daemon,
no session or no right to ask the daemon, only the syntax is checked. A FILE of -
is stdin.`,
		Example: "  sudo tunneld policy check policy.toml",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Source, err = a.readPolicy(args[0]); err != nil {
				return err
			}
			result, err := api.CheckPolicy.Call(cmd.Context(), a.client(), req)
			if code := api.CodeOf(err); code == api.CodeNoDaemon || code == api.CodeDenied {
				result = access.CheckPolicy(nil, req)
			} else if err != nil {
				return err
			}
			return a.reportPolicy(args[0], result, "The policy is valid", "Setting it raises the session to level 2", "")
		},
	}
	allowMissingFlag(cmd, &req)
	return cmd
}

func allowMissingFlag(cmd *cobra.Command, req *api.PolicyRequest) {
	cmd.Flags().BoolVar(&req.AllowMissing, "allow-missing", false, "let the policy name machines that have yet to join")
}

func (a *app) policySetCommand() *cobra.Command {
	var req api.PolicyRequest
	cmd := &cobra.Command{
		Use:   "set FILE",
		Short: "Replace the policy, on a full admin",
		Long: `Replace the policy for every member, and for connections that are already open.
A policy with an error or a failing test is refused, and the old one stays. A
policy with no rule denies everything. Setting the same one again changes
nothing. One that the first release cannot read raises the session to level 2.
A FILE of - is stdin.`,
		Example: "  sudo tunneld policy set policy.toml",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Source, err = a.readPolicy(args[0]); err != nil {
				return err
			}
			result, err := api.SetPolicy.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			success := "The policy is set"
			if result.Unchanged {
				success = "This policy is already in force, so nothing was changed"
			}
			return a.reportPolicy(args[0], result, success, "The session is now at level 2", "; nothing was changed")
		},
	}
	allowMissingFlag(cmd, &req)
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func (a *app) readPolicy(path string) (string, error) {
	in := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("cannot read the policy: %w", err)
		}
		defer file.Close()
		in = file
	}
	return policy.Read(in)
}

func (a *app) reportPolicy(path string, result api.PolicyReport, success, raise, consequence string) error {
	err := report(a, result, func(p *printer, result api.PolicyReport) {
		if a.printProblems(path, result); len(result.Errors) > 0 {
			return
		}
		if printFitPolicy(p, result, success); result.NeedsLevel2 != "" {
			p.line("%s, since the first release cannot read it (%s).", raise, result.NeedsLevel2)
		}
	})
	return cmp.Or(unfit(result, consequence), err)
}

func (a *app) printProblems(path string, result api.PolicyReport) {
	for _, problem := range result.Errors {
		a.stderr.line("%s: %s", path, problem)
	}
	if slices.ContainsFunc(result.Errors, func(e policy.Problem) bool { return strings.HasPrefix(e.Message, "no member is named") }) {
		a.stderr.line("To name machines that have yet to join, add --allow-missing.")
	}
	for _, problem := range result.Warnings {
		a.stderr.line("warning: %s: %s", path, problem)
	}
}

// unfit returns an error if the policy has any.
func unfit(result api.PolicyReport, consequence string) error {
	switch n := len(result.Errors); {
	case n >= policy.MaxProblems:
		return fmt.Errorf("the policy has %d errors or more%s", n, consequence)
	case n > 0:
		return errors.New("the policy has " + count(n, "error") + consequence)
	}
	return nil
}

func printFitPolicy(p *printer, result api.PolicyReport, success string) {
	if result.SyntaxOnly {
		p.line("The syntax is valid: %s, %s.", count(result.Rules, "rule"), count(result.Tests, "test"))
		p.line("Names were not looked up, nor tests run; for that, use sudo on a member whose daemon runs.")
	} else {
		p.line("%s: %s, %s passed.", success, count(result.Rules, "rule"), count(result.Tests, "test"))
	}
	if result.Rules == 0 {
		p.line("It has no [[allow]] rule, so it denies all traffic. To allow all, run `tunneld policy clear`.")
	}
}

func (a *app) policyClearCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "clear",
		Aliases: []string{"unset"},
		Short:   "Go back to no policy, on a full admin",
		Long:    "Remove the policy, so that members may reach each other and all approved routes.",
		Example: "  tunneld policy show > policy.toml && sudo tunneld policy clear",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			now, err := api.ClearPolicy.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			return report(a, now, func(p *printer, _ api.Policy) { p.line(noPolicy) })
		},
	}
}

const noPolicy = "The session has no policy, so all members may reach each other."

func (a *app) policyShowCommand() *cobra.Command {
	var at moment
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Print the policy in force, or an earlier one",
		Long: `Print the policy in force. Its text alone goes to stdout. Notes on members that
have been renamed or removed since it was set go to stderr.

With --at, print the last policy that was set by a time, or the one whose SHA-256
"tunneld log" shows. Admins have every text.`,
		Example: `  tunneld policy show > policy.toml
  sudo tunneld policy show --at "2026-03-01 14:30"
  sudo tunneld policy show --at 3fa9c1d20b7e`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("at") {
				return ask(a, cmd, api.GetPolicy, api.None{}, a.printPolicy)
			}
			return ask(a, cmd, api.GetPastPolicy, api.PastPolicyRequest(at), func(p *printer, then api.Policy) {
				if then.Set {
					a.printPolicy(p, then)
				} else {
					a.stderr.line("The session had no policy then.")
				}
			})
		},
	}
	cmd.Flags().Var(&at, "at", "a local `TIME`, or a policy's SHA-256 from the log")
	return cmd
}

// A moment is the value of --at.
type moment api.PastPolicyRequest

// loggedHash matches a hash, alone or with the words that the log puts before it.
var loggedHash = regexp.MustCompile(`(?i)^(?:\d+ bytes, )?(?:SHA-256 )?([0-9a-f]{6,64})$`)

func (m *moment) Set(text string) error {
	text = strings.TrimSpace(text)
	if found := loggedHash.FindStringSubmatch(text); found != nil {
		*m = moment{Hash: found[1]}
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			*m = moment{Time: t}
			return nil
		}
	}
	return errors.New(`give a time such as "2026-03-01 14:30", or a SHA-256 that "tunneld log" shows`)
}

func (*moment) String() string { return "" }
func (*moment) Type() string   { return "string" }

func (a *app) printPolicy(p *printer, now api.Policy) {
	if !now.Set {
		a.stderr.line(noPolicy)
	}
	for line := range strings.Lines(now.Source) {
		columns := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		for i := range columns {
			columns[i] = harmless(columns[i])
		}
		p.write(strings.Join(columns, "\t"))
	}
	for _, note := range now.Notes {
		a.stderr.line("note: %s", note)
	}
}

func (a *app) policyExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain FROM TO PORT",
		Short: "Name the rule that allows a flow, or say that none does",
		Long: `Say whether the policy in force lets FROM reach TO. FROM is a member, or an address
in a subnet without NAT. TO is a member, an address or "internet". PORT is tcp:N,
udp:N, icmp or files. The exit status is 0 for either answer.`,
		Example: "  tunneld policy explain laptop db1 tcp:22",
		Args:    takes("FROM", "TO", "PORT"),
		RunE: func(cmd *cobra.Command, args []string) error {
			answer, err := api.ExplainPolicy.Call(cmd.Context(), a.client(), api.ExplainRequest{From: args[0], To: args[1], Port: args[2]})
			if err != nil {
				return err
			}
			return report(a, answer, func(p *printer, answer api.Explanation) {
				verdict := "denied"
				if answer.Allowed {
					verdict = "allowed"
				}
				p.line("%s: %s", verdict, answer.Reason)
			})
		},
	}
}
