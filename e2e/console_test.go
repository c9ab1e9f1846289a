//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
	"tunneld/policy"
)

func consoleLink(n *lab.Node) string { return lab.JSON[api.ConsoleLink](n.Host, "console").Link }

func setPolicyText(t *testing.T, admin *lab.Node, text string) {
	t.Helper()
	admin.Tunneld("policy", "set", "-").Input(text).Must()
}

// submit fills a form in, by names and values, and returns what came of it.
func submit(b *lab.Browser, fields ...string) string {
	for i := 0; i < len(fields); i += 2 {
		b.Type(fmt.Sprintf("[name=%s]", fields[i]), fields[i+1])
	}
	b.Click("form.form .row button")
	b.Await("#done", "The same as")
	return b.Text("#done")
}

func TestANetworkIsRunFromTheConsole(t *testing.T) {
	l := newLab(t)
	admin := hostOnServer(l).Host
	assert.NotContains(t, admin.Run("ss", "-ltn"), "127.0.0.1", "nothing listens until it is asked to")
	b := admin.Browser()
	b.Open(consoleLink(admin))
	b.Await("main", "This machine is alone so far")

	// An address can hold anything but spaces.
	const owner = `=1+<script>alert(1)</script>@example.org`
	b.Follow("Invite machines")
	b.Type("[name=tag]", "web, prod")
	b.Click("[name=approve]")
	b.Await("#command", "sudo tunneld invite --tag=web --tag=prod --approve")
	submit(b, "user", owner)
	laptop := l.Host("laptop", lab.Home).Boot()
	b.Follow("Machines")
	b.Await("main", "1 of 1 online")
	b.Follow("Invites")
	b.Await("main", owner)
	assert.NotContains(t, b.Text("main"), "tunneld-invite-", "it is shown once")
	b.Open("act?do=invite&approve=on&tag=web&user=" + url.QueryEscape(owner))
	submit(b)
	invite := strings.TrimPrefix(b.Text("#done .command pre"), "sudo tunneld up ")

	b.Follow("Machines")
	laptop.Up(invite)
	b.Await("#live", "1 waiting for approval") // with no reload
	assert.Contains(t, b.Text("#live"), owner)
	b.Follow("Approve")
	b.Await("main", laptop.Status().Self.ID.String())
	submit(b)
	laptop.AwaitPing(admin.Self.IPv4)

	b.Press("/lap")
	l.Await("the search", func() bool { return !strings.Contains(b.Text("tbody"), "server") })
	b.Follow("laptop")
	b.Follow("Rename")
	b.Type("[name=new]", "--socket=/nowhere")
	b.Press(lab.KeyEnter)
	b.Await("[role=alert]", "name")
	assert.Equal(t, "--socket=/nowhere", b.Text("[name=new]"), "what was typed is kept")
	assert.Contains(t, submit(b, "new", "desk"), "tunneld members rename laptop desk")

	laptop.Tunneld("routes", "offer", "192.168.7.0/24").Must()
	b.Follow("Routes")
	b.Follow("Approve")
	submit(b)
	b.Follow("DNS")
	b.Follow("Add a record")
	submit(b, "name", "wiki", "targets", "desk")
	assert.Equal(t, "wiki", lab.JSON[api.DNS](admin.Host, "dns").Records[0].Name)
	b.Follow("Machines")
	b.Follow("Add a phone")
	b.Type("[name=name]", "phone")
	b.Script(`const add = document.querySelector("button.main"); add.click(); setTimeout(() => add.click(), 20); return ""`)
	b.Await("#done", "Added phone") // and not the second click's refusal, with the key lost
	assert.NotEqual(t, "0", b.Script(`return String(document.querySelector(".qr").naturalWidth)`))
	b.Follow("Flows")
	b.Follow("Turn the flow log on")
	submit(b)
	laptop.AwaitPing(admin.Self.IPv4)
	b.Follow("Paths")
	b.Await("tbody", "desk")

	editThePolicy(t, l, b, admin)

	b.Resize(390, 800)
	for _, page := range strings.Fields("machines machine?name=desk people invites policy access?to=desk routes dns admins servers log this paths flows doctor act?do=sso+set") {
		b.Open(page)
		assert.NotContains(t, b.Text("body"), "cannot be shown", page)
		assert.NotEmpty(t, b.Text("h1"), page)
		assert.Equal(t, "true", b.Script("return String(document.documentElement.scrollWidth <= innerWidth)"), "%s is wider than a phone", page)
	}
	b.Resize(1280, 900)

	b.Open("machine?name=desk")
	b.Follow("Remove")
	b.Await("#cuts", "desk no longer leads to 192.168.7.0/24")
	submit(b)
	l.Await("the removal", func() bool { return laptop.Status().State == api.StateRemoved })

	b.Follow("Log")
	b.Await("tbody", "root in the console")
	b.Click("[formaction='log.csv']")
	var exported []byte
	l.Await("the export", func() bool {
		exported, _ = os.ReadFile(filepath.Join(b.Downloads, "tunneld-log.csv"))
		return len(exported) > 0
	})
	assert.Contains(t, string(exported), "root in the console")
	assert.NotContains(t, string(exported), ",=")

	b.Follow("Routes")
	admin.Tunneld("down").Must()
	b.Await("#stale", "the tunnel is down")
	assert.Empty(t, b.Faults())
}

func editThePolicy(t *testing.T, l *lab.Lab, b *lab.Browser, admin *lab.Node) {
	const editor, rule = "[name=source]", "[[allow]]\nfrom = [\"tag:web\"]\nto = [\"server\"]\nports = [\"%s\"]\n"
	inForce := func() string { return lab.JSON[api.Policy](admin.Host, "policy", "show").Source }
	b.Follow("Policy")
	b.Type(editor, fmt.Sprintf(rule, "22"))
	b.Resize(390, 700)
	b.Click("#review")
	b.Await("#report", "Line 4")
	l.Await("the report to be in sight", func() bool {
		return b.Script(`return String(document.querySelector("#report").getBoundingClientRect().top < innerHeight)`) == "true"
	})
	b.Resize(1280, 900)
	b.Await(".gutter mark", "4")
	assert.Empty(t, b.Text("#apply"))

	draft := "\n# </textarea> is text\n" + fmt.Sprintf(rule, "tcp:22")
	b.Type(editor, draft)
	admin.Daemon.Kill()
	b.Click("#review")
	b.Await("#gone", "does not answer")
	assert.Equal(t, draft, b.Text(editor))
	admin.Restart()
	b.Open(consoleLink(admin))
	b.Follow("Policy")
	b.Await("#restored", "draft")
	assert.Equal(t, draft, b.Text(editor))

	b.Click("#review")
	b.Await("#changes", "taken")
	theirs := fmt.Sprintf(rule, "icmp")
	setPolicyText(t, admin, theirs)
	b.Click("#apply")
	b.Await("#overtaken", "icmp")
	assert.Equal(t, theirs, inForce())
	assert.Equal(t, draft, b.Text(editor))
	assert.Regexp(t, `(?s)added.*tcp:22.*taken.*icmp`, b.Text("#changes"))
	b.Click("#apply")
	b.Await("#done", "The policy is in force")
	assert.Equal(t, draft, inForce())
	assert.Empty(t, b.Text("#restored"))

	b.Follow("Access")
	b.Await(".grid", "tcp:22")
	l.Await("the picture", func() bool { return strings.Contains(b.Text(".grid"), "tag:web") })

	b.Follow("Policy")
	b.Type(editor, "# one")
	b.InNewTab(func() { b.Type(editor, "# two") })
	l.Await("both drafts to be kept", func() bool {
		return strings.Contains(b.Script("return JSON.stringify(localStorage)"), "# one")
	})
	b.Open("policy")
	first := b.Text(editor)
	b.Click("#other")
	assert.ElementsMatch(t, []string{"# one", "# two"}, []string{first, b.Text(editor)})

	b.Follow("Clear the policy")
	b.Await("#cuts", "Rules: 1")
	setPolicyText(t, admin, theirs)
	b.Click("button.danger")
	b.Await("form [role=alert]", "Nothing was done")
	assert.Equal(t, theirs, inForce())
}

// visit makes one request from a host, with further headers as names and values.
func visit(t *testing.T, from *lab.Node, address string, form url.Values, headers ...string) (status int, body string) {
	t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode()))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := from.Web().Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(text)
}

func TestTheConsoleInsideTheTunnel(t *testing.T) {
	l := newLab(t)
	session, ops, other := twoHomes(l)
	admin := session.Host
	console := fmt.Sprintf("http://%s:%d/", admin.Self.IPv4, policy.ConsolePort)
	statusFor := func(n *lab.Node) int {
		status, _ := visit(t, n, console+"machines", nil)
		return status
	}
	admin.Tunneld("set", "--console").Must()
	assert.Contains(t, strings.Join(admin.Status().Notices, " "), "the policy names nobody")
	assert.Equal(t, http.StatusForbidden, statusFor(ops), "with no policy")

	const everything = "[[allow]]\nfrom = [\"*\"]\nto = [\"*\"]\nports = [\"*\"]\n"
	setPolicyText(t, admin, everything+"[[allow]]\nfrom = [\"a\", \"server\"]\nto = [\"server\"]\nports = [\"console\"]\n")
	admin.Restart()
	l.Await("the console to come back", func() bool { return statusFor(ops) == http.StatusOK })
	assert.Equal(t, http.StatusForbidden, statusFor(other))
	assert.Equal(t, http.StatusForbidden, statusFor(admin), "as any user of the admin's machine")
	_, err := admin.Container("box").Dial(netip.AddrPortFrom(admin.Self.IPv4, policy.ConsolePort))
	assert.ErrorIs(t, err, syscall.ECONNREFUSED, "on another link, nothing vouches for an address")

	tag := url.Values{"do": {"members tag"}, "name": {"b"}, "tags": {"web"}}
	status, _ := visit(t, ops, console+"act", tag, "Origin", "http://elsewhere.example")
	assert.Equal(t, http.StatusForbidden, status)
	_, page := visit(t, ops, console+"act", url.Values{"do": {"down"}})
	assert.Contains(t, page, "only someone on this machine")
	_, page = visit(t, ops, console+"act", tag)
	assert.Contains(t, page, "tunneld members tag b web")
	events := lab.JSON[api.Log](admin.Host, "log").Events
	assert.Equal(t, "a in the console", events[len(events)-1].User)

	setPolicyText(t, admin, everything)
	assert.Equal(t, http.StatusForbidden, statusFor(ops))
	admin.Tunneld("set", "--console=false").Must()
	assert.Zero(t, statusFor(ops))
}

func TestADismissedOperatorKeepsNoConsole(t *testing.T) {
	n := newLab(t).Host("desk", lab.Home).Boot()
	if !lab.HasOtherUsers() {
		t.Skip("the lab has only one user")
	}
	n.Tunneld("set", "--operator", "nobody").Must()
	n.Tunneld("console").AsNobody().Must()
	const slowCall = `call() { curl -s --unix-socket ` + api.DefaultSocket + ` "$@"; }
		(while call http://tunneld/v1/settings | grep -q nobody; do sleep 0.1; done; echo {}) | call -v -X POST -T - http://tunneld/v1/console`
	call := n.Command("sh", "-c", slowCall).AsNobody().Start()
	call.Await("the call to be let in", func() bool { return strings.Contains(call.Log(), "100 Continue") })
	n.Tunneld("set", "--operator", "").Must()
	call.Wait()
	assert.NotContains(t, n.Run("ss", "-ltn"), fmt.Sprint(":", policy.ConsolePort))
}
