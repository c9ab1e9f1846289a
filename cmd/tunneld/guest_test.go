//go:build unix

package main

import (
	"encoding/base64"
	"encoding/json"
	"image/color"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/boombuler/barcode/qr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/guests/guest"
)

func TestGuestAddPrintsTheFileAloneAndSendsOnlyThePublicKey(t *testing.T) {
	asked := make(chan api.GuestRequest, 2)
	s := answering(t, api.AddGuest, func(req api.GuestRequest) (api.Guest, error) {
		asked <- req
		added := api.Guest{GatewayKey: make([]byte, 32), Endpoint: "vpn.example:6110", Notices: []string{"Mind the firewall."}}
		added.IPv4, added.IPv6 = netip.MustParseAddr("10.201.0.5"), netip.MustParseAddr("fd00::5")
		added.Networks = []netip.Prefix{netip.MustParsePrefix("10.201.0.0/16"), netip.MustParsePrefix("fd00::/64")}
		return added, nil
	})
	got := s.run("guest", "add", "phone", "--qr", "--via", "nas", "--tag", "a,b")
	require.Zero(t, got.exit, got.stderr)
	text := regexp.MustCompile(`PrivateKey = (.*)`).FindStringSubmatch(got.stdout)[1]
	assert.Equal(t, `[Interface]
PrivateKey = `+text+`
Address = 10.201.0.5/32, fd00::5/128
MTU = 1280

[Peer]
PublicKey = AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=
Endpoint = vpn.example:6110
AllowedIPs = 10.201.0.0/16, fd00::/64
PersistentKeepalive = 25
`, got.stdout)
	secret, err := base64.StdEncoding.DecodeString(text)
	require.NoError(t, err)
	public := guest.KeyFrom([32]byte(secret)).Public()
	assert.Equal(t, api.GuestRequest{Name: "phone", PublicKey: public[:], Via: "nas", Tags: []string{"a", "b"}}, <-asked)
	assert.Contains(t, got.stderr, "Mind the firewall.")
	assertDrawn(t, got.stdout, regexp.MustCompile(`(?s)█.*`).FindString(got.stderr))

	var report guestReport
	require.NoError(t, json.Unmarshal([]byte(s.run("guest", "add", "phone", "--json").stdout), &report))
	assert.Len(t, report.Config, len(got.stdout))
	assert.NotEqual(t, got.stdout, report.Config)
}

func assertDrawn(t *testing.T, text, drawing string) {
	code, err := qr.Encode(text, qr.L, qr.Unicode)
	require.NoError(t, err)
	lines := strings.Split(drawing, "\n")
	assert.LessOrEqual(t, len([]rune(lines[0])), 80)
	for y := range code.Bounds().Dy() {
		row := []rune(lines[(y+quietZone)/2])
		for x := range code.Bounds().Dx() {
			light := strings.ContainsRune([]string{"▀█", "▄█"}[y%2], row[x+quietZone])
			require.Equal(t, color.GrayModel.Convert(code.At(x, y)) != color.Gray{}, light, "module %d, %d", x, y)
		}
	}
}
