package armor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	payload = []byte("a secret payload!")
	text    = Encode(Invite, payload)
)

func TestGolden(t *testing.T) {
	assert.Equal(t, "tunneld-invite-aeabcze7meqhgzldojsxiidqmf4wy33bmqq7mosxvu", text)
}

func TestPasted(t *testing.T) {
	for name, pasted := range map[string]string{
		"clean":      text,
		"wrapped":    " " + text[:5] + "\r\n\t" + text[5:30] + "\u00a0\n> " + text[30:] + "\n",
		"quoted":     `"'` + text + `'"`,
		"curly":      "“‘" + text + "’”",
		"fenced":     "```\n" + text + "\n```",
		"capitals":   strings.ToUpper(text),
		"invisible":  "\ufeff" + text[:20] + "\u200b\u00ad\u2060" + text[20:],
		"command":    "$ sudo tunneld up " + text,
		"continued":  text[:30] + "\\\n" + text[30:],
		"dashes":     strings.ReplaceAll(text, "-", "–"),
		"a sentence": "Join with " + text + ".",
	} {
		got, err := Decode(Invite, pasted)
		assert.NoError(t, err, name)
		assert.Equal(t, payload, got, name)
	}
}

func TestEveryCutIsCutOff(t *testing.T) {
	for size := 1; size < len(text); size++ {
		_, err := Decode(Invite, text[:size])
		assert.ErrorIs(t, err, ErrCutOff, size)
	}
}

func TestEverySlipIsMistyped(t *testing.T) {
	for i := len(Invite); i < len(text); i++ {
		for _, r := range "abcdefghijklmnopqrstuvwxyz0123456789=é" {
			if slipped := text[:i] + string(r) + text[i+1:]; slipped != text {
				_, err := Decode(Invite, slipped)
				require.ErrorIs(t, err, ErrMistyped, slipped)
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	newer := string(Invite) + encoding.EncodeToString(Invite.header(version+1, 0))
	for _, c := range []struct {
		text string
		want error
		says string
	}{
		{" \n", ErrKind, "empty"},
		{text[len(Invite):], ErrKind, "starts with"},
		{Encode(Locator, payload), ErrKind, "but a locator"},
		{text[:30] + "a" + text[30:], ErrMistyped, "copy"},
		{text + "\n\nThe invite admits 10 machines.", ErrFollowed, "alone"},
		{text + "\n" + text, ErrFollowed, "alone"},
		{newer, ErrNewer, "upgrade"},
		{text + strings.Repeat(" ", MaxText), ErrTooLong, "alone"},
	} {
		_, err := Decode(Invite, c.text)
		require.ErrorIs(t, err, c.want)
		assert.ErrorContains(t, err, c.says)
		assert.NotContains(t, err.Error(), text[30:38])
	}
	_, err := Decode(Locator, text)
	assert.ErrorContains(t, err, "not a tunneld locator but an invite")
}

func FuzzDecode(f *testing.F) {
	f.Add(text)
	f.Add(text[:25])
	f.Fuzz(func(t *testing.T, pasted string) {
		if got, err := Decode(Invite, pasted); err == nil {
			assert.True(t, strings.HasSuffix(clean(pasted), clean(Encode(Invite, got))))
		}
	})
}
