package metrics

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/feature/status"
	"tunneld/policy"
)

func scrape(m *Meter) string {
	response := httptest.NewRecorder()
	handler(func(p Page) { p.Daemon(m, status.Gauges{Members: 2_000_000}) }, nil).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func TestFormat(t *testing.T) {
	m := new(Meter)
	m.Relayed.Add(1, 1<<40)
	page := scrape(m)
	assert.Contains(t, page, "# TYPE tunneld_relay_bytes_total counter\ntunneld_relay_bytes_total 1099511627776\n")
	assert.Contains(t, page, "# TYPE tunneld_members gauge\ntunneld_members 2000000\n")
	seen := map[string]bool{}
	for line := range strings.Lines(page) {
		assert.False(t, seen[line], "repeated: %s", line)
		seen[line] = true
	}
}

func TestFilterDropsOutliveTheirFilter(t *testing.T) {
	const series = `tunneld_dropped_packets_total{layer="filter",reason="malformed"} `
	m := new(Meter)
	assert.Contains(t, scrape(m), series+"0\n")
	for _, want := range []string{"1\n", "2\n"} {
		f := policy.NewFilter(identity.ID{})
		retire := m.Watch(f)
		f.Inbound(identity.ID{}, []byte("junk"))
		assert.Contains(t, scrape(m), series+want)
		assert.NoError(t, retire())
		assert.Contains(t, scrape(m), series+want)
	}
}

func TestEveryNameIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/monitoring.md")
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(`(tunneld_\w+)|="(\w*)"`).FindAllStringSubmatch(scrape(new(Meter)), -1) {
		name := match[1] + match[2]
		assert.Contains(t, string(doc), "`"+name+"`")
	}
}
