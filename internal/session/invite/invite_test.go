package invite

import (
	"encoding/hex"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/armor"
)

var sample = Invite{
	Host: identity.ID{1}, Secret: Secret{2},
	Servers:   []roster.Server{{ID: identity.ID{3}, Addrs: []string{"203.0.113.5:6108"}, TCP: []string{"vpn.example:443"}}},
	HostAddrs: []string{"[2001:db8::1]:6107"},
}

func TestGolden(t *testing.T) {
	const text = "tunneld-invite-aeaiocowbiqacaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaascabaaaaaaaaaaaaaa" +
		"aaaaaaaaaabupakeabqaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaeqhadfqa4if3qlrud3wobxc4zlym" +
		"fwxa3dfhi2dimzccmacaainxaaaaaaaaaaaaaaaaaaadwyxydql7sa"
	assert.Equal(t, text, sample.String())
	assert.Equal(t, "d39714b6340da409bbc53d0ad075c704c85daad4ee239fd983504c2c442fe6d818480ad9f36bdbfa50083c943b67bbed"+
		"8826b3425a7edce82aeb2eeff1942354a95b3089f6d29d0aa93e974d3d6366ec41d9821636d1befb648a7631452f5e07", hex.EncodeToString(sample.Pass(identity.ID{4})))
	assert.Equal(t, "578ba917b83cef0a93b45990b3df3257d2ede74578b25cabe7a35234f694c1c4046efdef8957496d868710e2850a7f33"+
		"8eabf9747a71aa1ceea779cc1b31590b", hex.EncodeToString(sample.Prove([]byte("exporter"))))
	parsed, err := Parse(text)
	require.NoError(t, err)
	assert.Equal(t, sample, parsed)
}

func TestNewDrawsASecretAndLeavesOutGrants(t *testing.T) {
	servers := []roster.Server{{Grant: []byte("grant")}}
	inv := New(sample.Host, servers, nil)
	assert.Nil(t, inv.Servers[0].Grant)
	assert.NotNil(t, servers[0].Grant)
	assert.NotEqual(t, inv.Key(), New(sample.Host, servers, nil).Key())
}

func TestSecretStaysOutOfLogs(t *testing.T) {
	var log strings.Builder
	slog.New(slog.NewTextHandler(&log, nil)).Info("joining", "invite", sample)
	assert.NotContains(t, log.String(), armor.Invite)
}

func TestMalformed(t *testing.T) {
	for _, text := range []string{
		armor.Encode(armor.Invite, nil),
		armor.Encode(armor.Invite, []byte{0xff}),
		Invite{HostAddrs: []string{"\x1b[2Jhost:1"}}.String(),
		Invite{HostAddrs: []string{"no-port"}}.String(),
		Invite{Servers: make([]roster.Server, roster.MaxServers+1)}.String(),
	} {
		_, err := Parse(text)
		assert.ErrorIs(t, err, errMalformed)
	}
}

func TestPassServesOneJoinerInOneSession(t *testing.T) {
	joiner := identity.ID{4}
	pass := sample.Pass(joiner)
	key, err := CheckPass(pass, joiner, sample.Session())
	require.NoError(t, err)
	assert.Equal(t, sample.Key(), key)

	_, err = CheckPass(pass, identity.ID{5}, sample.Session())
	assert.ErrorIs(t, err, ErrUnproven)
	_, err = CheckPass(pass, joiner, identity.Session{})
	assert.ErrorIs(t, err, ErrUnproven)
	_, err = CheckPass(pass[:10], joiner, sample.Session())
	assert.ErrorIs(t, err, ErrUnproven)
}

func TestProofServesOneLink(t *testing.T) {
	exporter := []byte("exporter")
	proof := sample.Prove(exporter)
	assert.NoError(t, CheckProof(sample.Key(), exporter, proof))
	assert.ErrorIs(t, CheckProof(sample.Key(), []byte("another"), proof), ErrUnproven)
	assert.ErrorIs(t, CheckProof(New(sample.Host, nil, nil).Key(), exporter, proof), ErrUnproven)
	assert.ErrorIs(t, CheckProof(sample.Key(), nil, sample.Prove(nil)), ErrUnproven)
}

func FuzzParse(f *testing.F) {
	payload, err := armor.Decode(armor.Invite, sample.String())
	require.NoError(f, err)
	f.Add(payload)
	f.Fuzz(func(t *testing.T, payload []byte) {
		if inv, err := Parse(armor.Encode(armor.Invite, payload)); err == nil {
			again, err := Parse(inv.String())
			require.NoError(t, err)
			assert.Equal(t, inv.Key(), again.Key())
		}
	})
}
