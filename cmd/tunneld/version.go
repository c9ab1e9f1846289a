package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by a release's build, with -ldflags "-X main.version=...".
var version string

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func buildVersion() versionReport {
	var stamped string
	if info, ok := debug.ReadBuildInfo(); ok {
		stamped = info.Main.Version
	}
	return versionReport{cmp.Or(version, stamped, "(devel)"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Long:    "Print this program's version, the Go release that built it, and its platform.",
		Example: "  tunneld version --json",
		Args:    takes(),
		RunE: func(*cobra.Command, []string) error {
			return report(a, buildVersion(), func(p *printer, v versionReport) {
				p.line("tunneld %s (%s, %s)", v.Version, v.Go, v.Platform)
			})
		},
	}
}
