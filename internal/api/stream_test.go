package api

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	goldenData  = "\x00\x00\x00\x02hi"
	goldenEnd   = "\x01\x00\x00\x00"
	goldenError = "\x02\x00\x00\x1e" + `{"code":"policy","error":"no"}`
)

func readFrames(frames string) (string, error) {
	data, err := io.ReadAll(newStream(nil, bufio.NewReader(bytes.NewBufferString(frames)), io.ErrUnexpectedEOF))
	return string(data), err
}

func TestStreamFrames(t *testing.T) {
	near, far := net.Pipe()
	go func() {
		s := newStream(near, nil, io.ErrUnexpectedEOF)
		_, _ = s.Write([]byte("hi"))
		_ = s.CloseWrite()
		s.Abort(Errorf(CodePolicy, "no"))
	}()
	written, err := io.ReadAll(far)
	require.NoError(t, err)
	assert.Equal(t, goldenData+goldenEnd+goldenError, string(written))

	for ending, want := range map[string]error{goldenEnd: nil, "\x09\x00\x00\x01?" + goldenEnd: nil, "": io.ErrUnexpectedEOF, goldenError: Errorf(CodePolicy, "no")} {
		data, err := readFrames(goldenData + ending)
		assert.Equal(t, "hi", data)
		assert.Equal(t, want, err)
	}
}

func TestStreamOutlivesADeadline(t *testing.T) {
	near, far := net.Pipe()
	s := newStream(near, bufio.NewReader(near), io.ErrUnexpectedEOF)
	defer s.Close()
	require.NoError(t, s.SetWriteDeadline(time.Unix(1, 0)))
	_, err := s.Write([]byte("hi"))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, s.SetWriteDeadline(time.Time{}))

	go func() {
		_, _ = io.WriteString(far, goldenData[:2]) // half a header
		_ = s.SetReadDeadline(time.Unix(1, 0))
	}()
	_, err = s.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, s.SetReadDeadline(time.Time{}))

	go func() {
		_, _ = io.WriteString(far, goldenData[2:]+goldenEnd)
		_, _ = io.Copy(io.Discard, far)
	}()
	data, err := io.ReadAll(s)
	require.NoError(t, err)
	assert.Equal(t, "hi", string(data))
	assert.NoError(t, s.CloseWrite())
}

func TestStreamsAreCountedPerUser(t *testing.T) {
	var q streamQuota
	for range maxStreamsPerUser {
		require.NoError(t, q.take(Caller{UID: 1000}))
	}
	require.Error(t, q.take(Caller{UID: 1000}))
	assert.NoError(t, q.take(Caller{UID: 1001}))
	q.give(Caller{UID: 1000})
	assert.NoError(t, q.take(Caller{UID: 1000}))
}

func FuzzStreamFrames(f *testing.F) {
	f.Add(goldenData + goldenEnd)
	f.Add(goldenError)
	f.Fuzz(func(t *testing.T, frames string) {
		data, _ := readFrames(frames)
		assert.LessOrEqual(t, len(data), len(frames))
	})
}
