package dns

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	wire "github.com/miekg/dns"
	"github.com/stretchr/testify/assert"

	"tunneld/internal/session/roster"
)

func TestAAAAFollowsTheMembersLastWord(t *testing.T) {
	type reply func(context.Context, roster.Member) (bool, error)
	var (
		yes    reply = func(context.Context, roster.Member) (bool, error) { return true, nil }
		no     reply = func(context.Context, roster.Member) (bool, error) { return false, nil }
		off    reply = func(context.Context, roster.Member) (bool, error) { return false, errNoServer }
		silent reply = func(ctx context.Context, _ roster.Member) (bool, error) { <-ctx.Done(); return false, ctx.Err() }
	)
	synctest.Test(t, func(t *testing.T) {
		var poll Poll
		assert.Len(t, poll.Lookup(t.Context(), justNAS{}, ask("nas.", wire.TypeA)).Answer, 1, "nobody is asked")
		for i, step := range []struct {
			reply   reply
			records int
		}{{silent, 0}, {off, 1}, {no, 0}, {off, 0}, {yes, 1}, {silent, 1}} {
			poll.Ask = step.reply
			began := time.Now()
			for range 3 {
				reply := poll.Lookup(t.Context(), justNAS{}, ask("nas.", wire.TypeAAAA))
				assert.Len(t, reply.Answer, step.records, i)
				assert.False(t, Unknown(reply), i)
			}
			assert.Less(t, time.Since(began), time.Second, i)
			time.Sleep(pollRest)
		}
	})
}
