package underlay

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestARefusedBatchIsSentSingly(t *testing.T) {
	if !isolated(t) {
		return
	}
	batch := bytes.Repeat([]byte("0123456"), 500)
	for errno, keepsGSO := range map[unix.Errno]bool{unix.EIO: false, unix.EINVAL: true, unix.EMSGSIZE: true} {
		a, b := listen(t, Options{}), listen(t, Options{})
		require.NoError(t, a.afterBatch(errno, batch, 1000, at("127.0.0.1", b)))
		got, _ := receive(t, b, len(batch), at("127.0.0.1", a))
		assert.Equal(t, slices.Collect(Datagrams(batch, 1000)), got)
		assert.Equal(t, keepsGSO, a.gso.Load(), errno)
	}
}
