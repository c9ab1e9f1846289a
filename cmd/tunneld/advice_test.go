package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAdviceNamesTheInstance(t *testing.T) {
	for _, want := range []string{
		"Bring it up with `sudo tunneld up --instance work`.",
		"`tunneld up --host --instance work`, or `tunneld up INVITE --instance work`",
		"not approved; run `tunneld routes approve nas exit` on vps",
		"ask the host to run `tunneld invite` again",
		"Waiting for `tunneld send FILE nas`.",
	} {
		assert.Equal(t, want, commandPrefix{instance: "work"}.advise(strings.ReplaceAll(want, " --instance work", "")))
	}
}
