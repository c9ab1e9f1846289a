package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/machine/underlay"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Examine this machine's network, and say what to fix",
		Long: `Examine UDP, the NAT, port mapping, IPv6, the MTU, each rendezvous, the firewall,
and each feature that is in use. Every finding has a verdict:

  ok    nothing to do
  warn  the tunnel works, but could work better
  fail  the tunnel does not work, or a rendezvous is lost; the exit status is 1

It changes nothing, and any local user may run it. Measurements are reused for
five seconds.`,
		Example: `  tunneld doctor
  tunneld doctor --json | jq '.findings[] | select(.verdict != "ok")'`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			diagnosis, err := a.diagnose(cmd.Context())
			if err != nil {
				return err
			}
			if err := report(a, diagnosis, printDiagnosis); err != nil {
				return err
			}
			return failedChecks(diagnosis)
		},
	}
}

// diagnose asks the daemon. Without one, it tells what the machine itself shows.
func (a *app) diagnose(ctx context.Context) (api.Diagnosis, error) {
	diagnosis, err := api.Doctor.Call(ctx, a.client(), api.None{})
	if api.CodeOf(err) != api.CodeNoDaemon {
		return diagnosis, err
	}
	absent := doctor.Fail(doctor.TopicDaemon, "Start one with `sudo tunneld up`.",
		"No daemon is running at %s, so UDP, NAT and servers were not tested.", a.socket)
	absent.Fix = strings.Join(append([]string{absent.Fix}, a.blockAdvice()...), " ")
	addresses := doctor.Addresses(underlay.System(underlay.Options{}).Addrs())
	return status.Diagnosis(append([]doctor.Finding{absent}, addresses...)), nil
}

func printDiagnosis(p *printer, diagnosis api.Diagnosis) {
	colours := map[api.Verdict]colour{api.VerdictOK: green, api.VerdictWarn: yellow, api.VerdictFail: red}
	var rows [][]cell
	for _, f := range diagnosis.Findings {
		rows = append(rows, []cell{{text: string(f.Topic)}, {string(f.Verdict), colours[f.Verdict]}, {text: f.Text}})
		if f.Fix != "" {
			rows = append(rows, []cell{{}, {}, {text: f.Fix}})
		}
	}
	p.table([]string{"TOPIC", "VERDICT", "FINDING"}, rows)
}

func failedChecks(diagnosis api.Diagnosis) error {
	failed := 0
	for _, finding := range diagnosis.Findings {
		if finding.Verdict == api.VerdictFail {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%s failed", count(failed, "check"))
	}
	return nil
}
