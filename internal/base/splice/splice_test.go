package splice

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An end is one side of a connection with no buffer.
type end struct {
	*io.PipeReader
	*io.PipeWriter
}

func (e end) CloseWrite() error  { return e.PipeWriter.Close() }
func (e end) Close() error       { return errors.Join(e.PipeReader.Close(), e.PipeWriter.Close()) }
func (e end) Abort(reason error) { e.PipeWriter.CloseWithError(reason) }

func connection() (near, far end) {
	near.PipeReader, far.PipeWriter = io.Pipe()
	far.PipeReader, near.PipeWriter = io.Pipe()
	return near, far
}

// joined runs a test on the outer ends of a Join, and returns its result.
func joined(t *testing.T, test func(t *testing.T, client, server end)) (err error) {
	synctest.Test(t, func(t *testing.T) {
		client, a := connection()
		server, b := connection()
		result := make(chan error)
		go func() { result <- Join(a, b) }()
		test(t, client, server)
		err = <-result
	})
	return err
}

func say(t *testing.T, from, to end, text string) {
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
	go func() { assert.NoError(t, from.CloseWrite()) }()
	heard, err := io.ReadAll(to)
	require.NoError(t, err)
	assert.Equal(t, text, string(heard))
}

func TestAnAnswerFollowsAHalfClose(t *testing.T) {
	assert.NoError(t, joined(t, func(t *testing.T, client, server end) {
		say(t, client, server, "question")
		say(t, server, client, "answer")
	}))
}

func TestAnEarlyAnswerReachesAClientThatStillWrites(t *testing.T) {
	assert.NoError(t, joined(t, func(t *testing.T, client, server end) {
		server.PipeReader.Close()
		_, err := client.Write(make([]byte, 4*largeSize))
		require.NoError(t, err)
		say(t, server, client, "too large")
	}))
}

func TestAFailureIsNoEnd(t *testing.T) {
	reason := errors.New("reason")
	assert.Equal(t, reason, joined(t, func(t *testing.T, client, server end) {
		server.Abort(reason)
		_, err := io.ReadAll(client)
		assert.Equal(t, reason, err)
	}))
}
