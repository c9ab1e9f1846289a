package files

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
)

func TestNobodyJumpsTheLineForFiles(t *testing.T) {
	peer := identity.NewKey().ID()
	service, choosy := &receiver{Account: Account{"www", true}}, &receiver{Account: Account{Name: "admin"}, from: identity.NewKey().ID()}
	first, second, third := &receiver{Account: Account{Name: "first"}}, &receiver{Account: Account{Name: "second"}}, &receiver{Account: Account{Name: "third"}}
	l := line{waiting: []*receiver{service, choosy, first, second, third}}
	assert.Same(t, first, l.take(peer, ""))
	assert.Same(t, third, l.take(peer, "third"))
	assert.Same(t, second, l.take(peer, ""))
	assert.Nil(t, l.take(peer, ""))
	assert.Same(t, service, l.take(peer, "www"))
	assert.Same(t, choosy, l.take(choosy.from, ""))
}
