package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/node"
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
  from = ["group:admins"]          # names, group:G, tag:T or "*"
  to = ["tag:db", "10.20.0.0/24"]  # the same, a subnet, or "internet"
  ports = ["tcp:5432", "udp:6000-6100", "icmp"]   # also "files", or "*"

  [[test]]
  from = "laptop"
  to = "db1"
  port = "tcp:22"
  expect = "deny"`,
		Example: "  sudo tunneld policy set policy.toml   # on the host\n  tunneld policy explain laptop db1 tcp:5432",
	}
	cmd.AddCommand(a.policyCheckCommand(), a.policyClearCommand(), a.policyExplainCommand(), a.policySetCommand(), a.policyShowCommand())
	return cmd
}

func (a *app) policyCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy and run its tests, changing nothing",
		Long: `Check a policy against the session's members, and run its tests. With no daemon,
no session or no right to ask the daemon, only the syntax is checked. A FILE of -
is stdin.`,
		Example: "  sudo tunneld policy check policy.toml",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			req, err := a.readPolicy(args[0])
			if err != nil {
				return err
			}
			result, err := api.CheckPolicy.Call(cmd.Context(), a.client(), req)
			if code := api.CodeOf(err); code == api.CodeNoDaemon || code == api.CodeDenied {
				result = node.CheckPolicy(nil, req.Source)
			} else if err != nil {
				return err
			}
			return a.reportPolicy(args[0], result, "The policy is valid", "")
		},
	}
}

func (a *app) policySetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "set FILE",
		Short: "Replace the policy, on the session's host",
		Long: `Replace the policy for every member, and for connections that are already open.
A policy with an error or a failing test is refused, and the old one stays. A
policy with no rule denies everything. A FILE of - is stdin.`,
		Example: "  sudo tunneld policy set policy.toml",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			req, err := a.readPolicy(args[0])
			if err != nil {
				return err
			}
			result, err := api.SetPolicy.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			return a.reportPolicy(args[0], result, "The policy is set", "; nothing was changed")
		},
	}
}

func (a *app) readPolicy(path string) (req api.PolicyRequest, err error) {
	in := a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return req, fmt.Errorf("cannot read the policy: %w", err)
		}
		defer file.Close()
		in = file
	}
	req.Source, err = policy.Read(in)
	return req, err
}

func (a *app) reportPolicy(path string, result api.PolicyReport, success, consequence string) error {
	err := report(a, result, func(p *printer, result api.PolicyReport) {
		for _, problem := range result.Errors {
			a.stderr.line("%s: %s", path, problem)
		}
		for _, problem := range result.Warnings {
			a.stderr.line("warning: %s: %s", path, problem)
		}
		if len(result.Errors) == 0 {
			printFitPolicy(p, result, success)
		}
	})
	switch n := len(result.Errors); {
	case n >= policy.MaxProblems:
		return fmt.Errorf("the policy has %d errors or more%s", n, consequence)
	case n > 0:
		return errors.New("the policy has " + count(n, "error") + consequence)
	}
	return err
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
		Short:   "Go back to no policy, on the session's host",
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
	return &cobra.Command{
		Use:   "show",
		Short: "Print the policy in force",
		Long: `Print the policy in force. Its text alone goes to stdout. Notes on members that
have been renamed or removed since it was set go to stderr.`,
		Example: "  tunneld policy show > policy.toml",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			now, err := api.GetPolicy.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			return report(a, now, a.printPolicy)
		},
	}
}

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
		Long: `Say whether the policy in force lets the member FROM reach TO, which is a member,
an address or "internet". PORT is tcp:N, udp:N, icmp or files. The exit status is
0 for either answer.`,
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
