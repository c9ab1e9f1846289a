//go:build linux

package shipped

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const scrape = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [/src/packaging/recipes/alerts.yml]
scrape_configs:
  - job_name: tunneld
    static_configs: [{targets: ["STAGING:9107"]}]
`

var selector = regexp.MustCompile(`\b(tunneld_\w+|up\b)({[^}]*})?`)

func TestMonitoringFitsARealDaemon(t *testing.T) {
	w := newWorld(t, "--metrics", ":9107")
	s := w.install("monitor").boot()
	s.run("cd /src/packaging/recipes && promtool check rules --lint-fatal alerts.yml && promtool test rules alerts_test.yml")

	s.write("/etc/prometheus/prometheus.yml", strings.Replace(scrape, "STAGING", w.staging().Addr.String(), 1))
	s.run("exec prometheus --config.file /etc/prometheus/prometheus.yml --storage.tsdb.path /tmp/data >/tmp/log 2>&1 &")
	hasSeries := func(query string) bool {
		answer := s.host.Command("curl", "-s", "http://127.0.0.1:9090/api/v1/query", "--data-urlencode", "query="+query).Try()
		return strings.Contains(answer.Stdout, `"value":`)
	}
	w.Await("two scrapes", func() bool { return hasSeries("rate(tunneld_relay_bytes_total[1m])") })

	for line := range strings.Lines(recipe(t, "alerts.yml")) {
		if _, expr, ok := strings.Cut(line, "expr: "); ok {
			require.Regexp(t, selector, expr)
			for _, series := range selector.FindAllString(expr, -1) {
				assert.True(t, hasSeries(series), "an alert reads %s", series)
			}
		}
	}

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(recipe(t, "dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	variables := strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			assert.True(t, hasSeries(variables.Replace(target.Expr)), "%s: %s", panel.Title, target.Expr)
		}
	}

	assert.False(t, hasSeries("ALERTS"), "all is well")
	w.staging().Tunneld("down").Must()
	w.Await("TunneldDown", func() bool { return hasSeries(`ALERTS{alertname="TunneldDown"}`) })
	w.staging().Daemon.Stop()
	w.Await("TunneldUnreachable", func() bool { return hasSeries(`ALERTS{alertname="TunneldUnreachable"}`) })
}
