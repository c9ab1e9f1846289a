//go:build unix

package daemon

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/api"
	"tunneld/internal/testing/simnet"
)

func TestAnUnfinishedJoinThatWasRemovedStartsOver(t *testing.T) {
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	first := must(a, api.Up, hosting())
	b.stop()
	working := b.config.Machine.OpenDevice
	b.config.Machine.OpenDevice = func(string, []netip.Prefix, int) (wgtun.Device, error) { return nil, errors.New("no device") }
	b.start()
	refused(b, api.Up, api.UpRequest{Name: "b", Invite: first.Text}, "no device")
	must(a, api.RemoveMember, api.MemberRequest{Member: "b"})

	b.stop()
	b.config.Machine.OpenDevice = working
	b.start()
	second := must(a, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour, Name: "b"})
	joined := must(b, api.Up, api.UpRequest{Name: "Bob's PC", Invite: second.Text})
	assert.Equal(t, "b", joined.Self.Name)
	assert.Contains(t, joined.Notices[len(joined.Notices)-1], `named b, not "Bob's PC"`)
}

func TestABackupIsMadeWhileDownAndAFailedRestoreChangesNothing(t *testing.T) {
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	hosted := must(a, api.Up, hosting())
	must(a, api.Down, api.None{})
	req := api.RestoreRequest{Data: must(a, api.GetBackup, api.None{}).Data}
	req.Data = append(req.Data, strings.Repeat("\n", 2*api.MaxRequest)...)

	b.noTUN.Store(true)
	refused(b, api.Restore, req, "no TUN driver")
	assert.Equal(t, api.StateNew, b.status().State)
	b.noTUN.Store(false)
	assert.Equal(t, hosted.Self, must(b, api.Restore, req).Self)
	b.restart()
	assert.Equal(t, api.StateUp, b.status().State)
}
