//go:build unix

package console

import (
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/policy"
)

// markup is what every text in the daemon's answers holds.
const markup = `=x<i a="b">'</textarea>`

// A rig is a console before a daemon that has fixed answers, and a browser that has come in.
type rig struct {
	*Console
	t       *testing.T
	self    api.Self
	ran     [][]string
	browser *http.Client
	home    string // the folder of the pages
}

func answer[Req, Resp any](l *api.Listener, route api.Route[Req, Resp], resp Resp) {
	route.Handle(l, func(context.Context, Req) (Resp, error) { return resp, nil })
}

func (r *rig) answerAll(l *api.Listener) {
	now, texts, addr := time.Now(), []string{markup}, netip.MustParseAddr("10.0.0.1")
	member := api.Member{Name: markup, IPv4: addr, User: markup, Gateway: markup, Ends: now, Inactive: api.InactivePending}
	roster := []api.Listing{{Member: member, Tags: texts, Groups: texts, Why: markup, Version: markup, LastSeen: now}}
	for i := range 120 {
		roster = append(roster, api.Listing{Member: api.Member{Name: fmt.Sprintf("m%03d", i), IPv4: addr}, Online: i%2 == 0})
	}
	problems := policy.Problems{{Line: 1, Message: markup}}
	api.GetSelf.Handle(l, func(context.Context, api.None) (api.Self, error) { return r.self, nil })
	answer(l, api.ListMembers, api.Members{Members: roster})
	answer(l, api.GetStatus, api.Status{
		State: api.StateUp, Self: member, Notices: texts, Servers: []api.Server{{Address: markup, Error: markup}}, ExitNode: &api.ExitNode{Member: member},
		Peers: []api.Peer{{Member: member, Path: api.PathRelay, Endpoint: markup, Reason: markup, RTTms: 1}},
	})
	answer(l, api.GetSettings, nil)
	answer(l, api.Doctor, api.Diagnosis{Findings: []api.Finding{{Text: markup, Fix: "`" + markup + "`"}}})
	answer(l, api.ListUsers, api.Users{Users: []api.User{{User: markup, Machines: roster[:2]}}, KeptOut: texts})
	answer(l, api.GetPortal, api.Portal{PortalSettings: api.PortalSettings{URL: markup, Endpoint: markup}, Redirect: markup, Notices: texts})
	answer(l, api.GetSSO, api.SSO{
		Provider: &api.Provider{Issuer: markup, Allow: texts, Lasts: time.Hour}, Invite: markup,
		Trusts: []api.Trust{{State: api.InviteOpen, TrustTerms: api.TrustTerms{Issuer: markup, Claims: map[string]string{markup: markup}}}},
	})
	answer(l, api.ListInvites, api.Invites{Invites: []api.IssuedInvite{{State: api.InviteOpen, Name: markup, User: markup, Tags: texts, Lasts: time.Hour}}})
	answer(l, api.ListAdmins, api.Admins{Admins: []api.Admin{{Member: member, Since: now}}, Silence: time.Hour})
	subnet := api.Destination{Network: netip.MustParsePrefix("10.1.0.0/16")}
	answer(l, api.GetRoutes, api.Routing{
		Routes:  []api.RouteStatus{{Route: subnet, Via: member, Offered: true, Approved: true, Reason: markup}, {Route: api.Destination{Exit: true}, Via: member}},
		Choices: []api.RouteChoice{{Route: subnet.Network, Via: &member}, {Route: subnet.Network}}, ExitNode: &api.ExitNode{Problem: markup},
	})
	answer(l, api.CheckApproval, api.ApprovalCheck{Warnings: texts})
	answer(l, api.GetDNS, api.DNS{Records: []api.DNSRecord{{Name: markup, Targets: texts}}, Forwards: []api.DNSForward{{Domain: markup, Problem: markup}}})
	answer(l, api.ListServers, api.Servers{Servers: []api.ListedServer{{Addresses: texts}}})
	answer(l, api.ListRelays, api.Relays{Relays: []api.Relay{{Member: member, Peers: texts}}})
	answer(l, api.GetPolicy, api.Policy{Set: true, Source: markup, Hash: "h", Notes: problems, Rules: []policy.Outline{{From: texts, To: texts, Ports: texts, Until: now}}})
	answer(l, api.DiffPolicy, api.PolicyDiff{
		Report: api.PolicyReport{Warnings: problems, NeedsLevel2: markup}, Changes: []policy.Change{{From: texts, To: texts, Ports: texts, Date: now}},
		Routes: []api.RouteChange{{Via: markup, Route: subnet}},
	})
	answer(l, api.WhoReaches, api.Reachers{Grants: []policy.Grant{{Name: markup, User: markup, Rule: 1}}})
	answer(l, api.GetLog, api.Log{Events: []api.Event{{Kind: markup, Name: markup, Detail: "a;@b\x1b\n", Admin: " +1", User: markup, Void: true}}})
	answer(l, api.ListFlows, api.Flows{Recording: true, Flows: []api.Flow{{From: markup, FromUser: markup, To: markup, Verdict: api.FlowAllowed, Ended: now}}})
}

func freePort(t *testing.T) uint16 {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().(*net.TCPAddr).AddrPort().Port()
}

func newBrowser() *http.Client {
	jar, _ := cookiejar.New(nil)
	return &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
}

func newRig(t *testing.T, role api.AdminRole) *rig {
	dir, err := os.MkdirTemp("", "console") //nolint:usetesting // A socket's path must be short.
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s")
	l, err := api.Listen(socket)
	require.NoError(t, err)
	r := &rig{t: t, browser: newBrowser(), self: api.Self{Member: api.Member{Name: "here"}, State: api.StateUp, Admin: role}}
	r.answerAll(l)
	go l.Serve(t.Context()) //nolint:errcheck // It ends with the test.
	r.Console = New(Config{Socket: socket, Program: "tunneld --instance work", Log: slog.New(slog.DiscardHandler), Run: func(_ context.Context, _ api.Client, args []string, stdin string) Output {
		r.ran = append(r.ran, append(args, "<"+stdin))
		return Output{Stdout: markup}
	}})
	t.Cleanup(r.Close)
	link, err := r.Open("alice", freePort(t))
	require.NoError(t, err)
	r.home, _, _ = strings.Cut(link.Link, "?")
	status, _ := r.fetch(r.browser, link.Link, nil)
	require.Equal(t, http.StatusOK, status)
	return r
}

// fetch takes further headers as names and values.
func (r *rig) fetch(browser *http.Client, address string, form url.Values, headers ...string) (status int, body string) {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(r.t.Context(), method, address, strings.NewReader(form.Encode()))
	require.NoError(r.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := browser.Do(req)
	require.NoError(r.t, err)
	defer resp.Body.Close()
	assert.Contains(r.t, resp.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'")
	text, err := io.ReadAll(resp.Body)
	require.NoError(r.t, err)
	return resp.StatusCode, string(text)
}

func (r *rig) page(name string, form url.Values) string {
	r.t.Helper()
	status, body := r.fetch(r.browser, r.home+name, form)
	require.Equal(r.t, http.StatusOK, status, "%s: %s", name, body)
	return body
}

func TestUsersTextStaysTextOnEveryPage(t *testing.T) {
	r, typed := newRig(t, api.AdminFull), url.QueryEscape(markup)
	check := func(name, body string) {
		assert.NotContains(t, body, "<i ", name)
		assert.NotContains(t, body, `a="b"`, name)
		assert.NotContains(t, body, "ZgotmplZ", name)
	}
	for _, name := range strings.Fields("this paths doctor machines machine people invites admins routes dns servers policy access log flows") {
		body := r.page(name+"?name="+typed+"&to="+typed+"&q="+typed+"&tag="+typed, nil)
		assert.Contains(t, body, "&lt;i a=", name)
		check(name, body)
	}
	check("review", r.page("policy", url.Values{"source": {markup}}))
	for _, a := range actions() {
		form := url.Values{"do": {a.command}}
		if a.id != "" {
			form.Set("do", a.id)
		}
		for _, f := range a.Fields {
			if form.Set(f.Name, markup); f.Choices != nil {
				form.Set(f.Name, f.Choices[0].Value)
			}
		}
		form.Set("route", "10.1.0.0/16")
		check(a.command, r.page("act?"+form.Encode(), nil))
		check(a.command, r.page("act", form))
	}
	assert.Len(t, r.ran, len(actions()))
}

func TestAnExportHasNoFormula(t *testing.T) {
	r := newRig(t, api.AdminFull)
	for name, want := range map[string][]string{"log.csv": {" '+1", "'" + markup, "a;'@b  "}, "flows.csv": {"'" + markup}} {
		rows, err := csv.NewReader(strings.NewReader(r.page(name, nil))).ReadAll()
		require.NoError(t, err)
		assert.Subset(t, rows[1], want)
	}
}

func TestMachinesAreSearchedSortedAndPaged(t *testing.T) {
	r := newRig(t, api.AdminFull)
	rows := func(query string) int { return strings.Count(r.page("machines?"+query, nil), `<th scope="row">`) }
	assert.Equal(t, pageSize, rows(""))
	assert.Equal(t, 21, rows("page=99"))
	assert.Equal(t, 5, rows("q=M11+online"))
	assert.Regexp(t, `(?s)m119.*m118`, r.page("machines?sort=-name", nil))
}

func TestAMemberThatIsNoAdminGetsItsOwnView(t *testing.T) {
	r := newRig(t, "")
	assert.Contains(t, r.page("", nil), "<h2>Settings</h2>")
	assert.NotContains(t, r.page("machines", nil), "act?do=")
}

func TestAMachineThatIsDownSaysWhyNobodyIsOnline(t *testing.T) {
	r := newRig(t, api.AdminFull)
	assert.NotContains(t, r.page("machines", nil), "tunnel is off")
	r.self.State = api.StateDown
	assert.Contains(t, r.page("machines", nil), "tunnel is off")
}

func TestALinkLetsOneBrowserIn(t *testing.T) {
	r := newRig(t, api.AdminFull)
	link, err := r.Open("alice", 0)
	require.NoError(t, err)
	first, second := newBrowser(), newBrowser()
	for _, try := range []struct {
		browser *http.Client
		address string
		want    int
	}{
		{first, link.Link + "x", http.StatusForbidden},
		{first, link.Link, http.StatusOK},
		{first, link.Link, http.StatusOK},
		{second, link.Link, http.StatusForbidden},
		{second, r.home + "machines", http.StatusForbidden},
		{first, r.home + "machines", http.StatusForbidden},
	} {
		status, _ := r.fetch(try.browser, try.address, nil)
		assert.Equal(t, try.want, status, try.address)
	}
	assert.Empty(t, first.Jar.Cookies(&url.URL{Scheme: "http", Host: "127.0.0.1:8080", Path: "/"}), "another user's server")
}

func TestPassesAreBoundedAndRunOut(t *testing.T) {
	r := newRig(t, api.AdminFull)
	for range maxPasses {
		_, err := r.Open("alice", 0)
		require.NoError(t, err)
	}
	status, _ := r.fetch(r.browser, r.home, nil)
	assert.Equal(t, http.StatusForbidden, status, "the oldest gave way")

	r.loopback.mu.Lock()
	server := r.loopback.server
	for _, p := range r.loopback.passes {
		p.expires = time.Now()
	}
	r.loopback.mu.Unlock()
	assert.False(t, r.loopback.expire(server))
	assert.False(t, r.Shut(), "it had stopped listening")
}

func TestOtherSitesAndNamesAreRefused(t *testing.T) {
	r, down := newRig(t, api.AdminFull), url.Values{"do": {"down"}}
	for _, header := range [][]string{{"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "same-site"}, {"Host", "rebound.example"}} {
		status, _ := r.fetch(r.browser, r.home+"act", down, header...)
		assert.GreaterOrEqual(t, status, http.StatusForbidden, header)
	}
	r.page("act?do=down", nil)
	status, body := r.fetch(r.browser, r.home+"policy", url.Values{"source": {strings.Repeat("x", maxForm)}})
	assert.Equal(t, http.StatusConflict, status)
	assert.Contains(t, body, "too large")
	assert.Empty(t, r.ran)
}

func TestAFormIsItsCommand(t *testing.T) {
	for query, want := range map[string]string{
		"do=members+tag&name=a&tags=x,+y":                 "members tag a x y",
		"do=members+tag&name=a":                           "members tag a --clear",
		"do=members+rename&name=a&new=--socket=x":         "members rename -- a --socket=x",
		"do=invite&user=$(x)+'&json=on&approve=on":        `invite '--user=$(x) '"'"'' --approve`,
		"do=routes+use&route=10.1.0.0/16&name=a":          "routes use 10.1.0.0/16 via a",
		"do=sso+set&client-secret-file=/etc/shadow":       "sso set --client-secret-file=-",
		"do=sso+trust&claim=sub%3Da+b,c%0D%0Aref%3Dmain+": "sso trust '--claim=sub=a b,c' --claim=ref=main",
	} {
		form, err := url.ParseQuery(query)
		require.NoError(t, err)
		assert.Equal(t, "sudo tunneld "+want, findAction(form.Get("do")).Command(form))
	}
	assert.Nil(t, findAction("set operator"), "the operator may have a console")
	assert.Error(t, findAction("members rename").check(url.Values{"new": {"b"}}))
}

func TestTheCommandThatIsShownReachesThisDaemon(t *testing.T) {
	r := newRig(t, api.AdminFull)
	assert.Contains(t, r.page("act?do=down", nil), ">tunneld --instance work down<")
	assert.Contains(t, r.page("act", url.Values{"do": {"down"}}), ">tunneld --instance work down<")
	assert.Contains(t, r.page("this", nil), ">tunneld --instance work status; tunneld --instance work set<")
}

func TestAFormHidesNothingThatItWouldDo(t *testing.T) {
	r := newRig(t, api.AdminFull)
	assert.Contains(t, r.page("act?do=invite&force=on", nil), "<details open>")
	for _, query := range []string{"do=members+remove&name=tag:prod", "do=members+remove&name=10.0.0.1", "do=members+remove+tagged&tag=a,b&name=m001"} {
		form, _ := url.ParseQuery(query)
		_, body := r.fetch(r.browser, r.home+"act", form)
		assert.Contains(t, body, "no machine has the name or tag", query)
	}
	assert.Empty(t, r.ran)
}

func TestAGroupMayHaveSpaces(t *testing.T) {
	args, _ := findAction("sso set").line(url.Values{"allow": {"sso:Domain Users\r\n*@example.org"}})
	assert.Equal(t, []string{"sso", "set", "--allow=sso:Domain Users", "--allow=*@example.org"}, args)
}

func TestTheConsoleLeavesSignInItsPort(t *testing.T) {
	assert.NotEqualValues(t, policy.ConsolePort, netip.MustParseAddrPort(api.RedirectAddr).Port())
}

func TestThePictureOfAccessIsBounded(t *testing.T) {
	var rules []policy.Outline
	for i := range maxGrid + 1 {
		rules = append(rules, policy.Outline{From: []string{fmt.Sprint(i)}, To: []string{"db"}})
	}
	g := newGrid(rules)
	assert.True(t, g.Cut)
	assert.Len(t, g.From, maxGrid)
	assert.Equal(t, rules[3:4], g.Cell("3", "db"))
}

func TestHistoryGivesRatesOfThePeersInUse(t *testing.T) {
	var h history
	peer := api.Peer{Path: api.PathDirect, RTTms: 5}
	for range maxSamples + 5 {
		peer.RxBytes += 1000
		h.add([]api.Peer{peer})
	}
	rates, rtts := h.of(peer.ID)
	assert.Len(t, rtts, maxSamples)
	assert.Positive(t, rates[0])
	peer.Path = api.PathIdle
	h.add([]api.Peer{peer})
	assert.Empty(t, h.samples)
}
