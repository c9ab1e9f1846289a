//go:build linux

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The keys that [Browser.Press] takes besides characters.
const (
	KeyTab   = "\uE004"
	KeyEnter = "\uE007"
)

const driverPort = 9515

// A Browser is Chromium on a host, driven by WebDriver. Elements are named by CSS selectors.
type Browser struct {
	// Downloads is the folder in which it saves files.
	Downloads string

	host    *Host
	client  *http.Client
	session string // its URL
}

// Web returns a client whose connections start on the host. It takes only addresses.
func (h *Host) Web() *http.Client {
	return &http.Client{Timeout: 2 * Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			to, err := netip.ParseAddrPort(address)
			if err != nil {
				return nil, err
			}
			return h.Dial(to)
		},
	}}
}

// Browser starts the host's one browser, with further flags. It ends with the lab.
func (h *Host) Browser(flags ...string) *Browser {
	t := h.lab.t
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v: `make test` installs it", err)
	}
	b := &Browser{Downloads: filepath.Join(h.Dir, "downloads"), host: h, client: h.Web(), session: fmt.Sprint("http://127.0.0.1:", driverPort)}
	h.Command("chromedriver", fmt.Sprint("--port=", driverPort)).Start().Await("the driver to listen", func() bool {
		return b.try(http.MethodGet, "/status", nil, nil) == nil
	})
	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--window-size=1280,900", "--user-data-dir="+filepath.Join(h.Dir, "browser"))
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	var started struct{ SessionID string }
	b.call(http.MethodPost, "/session", object{"capabilities": object{"alwaysMatch": object{
		"unhandledPromptBehavior": "accept",
		"goog:loggingPrefs":       object{"browser": "SEVERE"},
		"goog:chromeOptions":      object{"binary": chromium, "args": flags, "prefs": object{"download.default_directory": b.Downloads}},
	}}}, &started)
	b.session += "/session/" + started.SessionID
	return b
}

type object = map[string]any

func (b *Browser) try(method, path string, request object, result any) error {
	var body []byte
	if request != nil {
		body, _ = json.Marshal(request) // it holds only strings, numbers and lists of them
	}
	req, err := http.NewRequestWithContext(context.Background(), method, b.session+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := b.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var answer struct{ Value json.RawMessage }
	if err := json.NewDecoder(resp.Body).Decode(&answer); err != nil || resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the browser answered %s with %.400s", path, answer.Value)
	}
	if result == nil {
		return nil
	}
	return json.Unmarshal(answer.Value, result)
}

func (b *Browser) call(method, path string, request object, result any) {
	b.host.lab.t.Helper()
	check(b.host.lab.t, b.try(method, path, request, result))
}

// Open goes to an address, which may be relative to the present page.
func (b *Browser) Open(address string) {
	b.host.lab.t.Helper()
	if !strings.HasPrefix(address, "http") {
		address = b.Script("return new URL(arguments[0], location).href", address)
	}
	b.call(http.MethodPost, "/url", object{"url": address}, nil)
}

// InNewTab runs f in another tab at the same address, closes that, and comes back.
func (b *Browser) InNewTab(f func()) {
	b.host.lab.t.Helper()
	var first, address string
	var second struct{ Handle string }
	b.call(http.MethodGet, "/window", nil, &first)
	b.call(http.MethodGet, "/url", nil, &address)
	b.call(http.MethodPost, "/window/new", object{}, &second)
	b.call(http.MethodPost, "/window", object{"handle": second.Handle}, nil)
	b.Open(address)
	f()
	b.call(http.MethodDelete, "/window", nil, nil)
	b.call(http.MethodPost, "/window", object{"handle": first}, nil)
}

// Script runs the body of a function that returns a string.
func (b *Browser) Script(body string, args ...string) (result string) {
	b.host.lab.t.Helper()
	b.call(http.MethodPost, "/execute/sync", object{"script": body, "args": append([]string{}, args...)}, &result)
	return result
}

// Text returns what the matching elements show, or hold if they are fields. It is empty between two pages.
func (b *Browser) Text(selector string) (text string) {
	_ = b.try(http.MethodPost, "/execute/sync", object{"args": []string{selector}, "script": `return [...document.querySelectorAll(arguments[0])]
		.filter(e => e.checkVisibility()).map(e => e.matches("input, textarea") ? e.value : e.innerText).join("\n")`}, &text)
	return text
}

// Await waits until the matching elements show want.
func (b *Browser) Await(selector, want string) {
	t := b.host.lab.t
	t.Helper()
	found := false
	defer func() {
		if !found {
			t.Logf("the page shows:\n%s", b.Text("body"))
		}
	}()
	b.host.lab.Await(fmt.Sprintf("%s to show %q", selector, want), func() bool { return strings.Contains(b.Text(selector), want) })
	found = true
}

// on acts on an element, once there is one that a live page does not replace meanwhile.
func (b *Browser) on(using, selector, action string, request object) {
	b.host.lab.t.Helper()
	b.host.lab.Await(fmt.Sprintf("the element %q", selector), func() bool {
		var found map[string]string
		_ = b.try(http.MethodPost, "/element", object{"using": using, "value": selector}, &found)
		for _, id := range found {
			return b.try(http.MethodPost, "/element/"+id+action, request, nil) == nil
		}
		return false
	})
}

// Click clicks the first element that matches.
func (b *Browser) Click(selector string) {
	b.host.lab.t.Helper()
	b.on("css selector", selector, "/click", object{})
}

// Follow clicks the first link that has this text.
func (b *Browser) Follow(text string) {
	b.host.lab.t.Helper()
	b.on("link text", text, "/click", object{})
}

// Type replaces the text of a field.
func (b *Browser) Type(selector, text string) {
	b.host.lab.t.Helper()
	b.on("css selector", selector, "/clear", object{})
	b.on("css selector", selector, "/value", object{"text": text})
}

// Press types keys wherever the focus is.
func (b *Browser) Press(keys string) {
	b.host.lab.t.Helper()
	var strokes []object
	for _, key := range keys {
		strokes = append(strokes, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.call(http.MethodPost, "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": strokes}}}, nil)
}

// Resize gives pages so many pixels.
func (b *Browser) Resize(width, height int) {
	b.host.lab.t.Helper()
	b.call(http.MethodPost, "/goog/cdp/execute", object{"cmd": "Emulation.setDeviceMetricsOverride", "params": object{
		"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false,
	}}, nil)
}

// Screenshot returns what the window shows, as a PNG.
func (b *Browser) Screenshot() (png []byte) {
	b.host.lab.t.Helper()
	b.call(http.MethodGet, "/screenshot", nil, &png)
	return png
}

// Faults returns the errors of scripts, and what the content policy has blocked, since the last call.
func (b *Browser) Faults() (faults []string) {
	b.host.lab.t.Helper()
	var entries []struct{ Source, Message string }
	b.call(http.MethodPost, "/se/log", object{"type": "browser"}, &entries)
	for _, e := range entries {
		if e.Source == "javascript" || e.Source == "security" {
			faults = append(faults, e.Message)
		}
	}
	return faults
}
