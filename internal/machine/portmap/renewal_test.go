package portmap

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALeaseOutlivesAnUnansweredRenewal(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		conn := g.speakPCP()
		m := g.start()
		first := m.Status(t.Context())
		require.NoError(t, first.Err)
		conn.Close()
		time.Sleep(lifetime * 6 / 10)
		assert.Equal(t, first, m.Status(t.Context()))

		conn = g.speakPCP()
		_, requests := g.after(lifetime * 3 / 10)
		assert.Equal(t, 2, requests, "renewed at three quarters of its life")
		conn.Close()
		time.Sleep(lifetime * 9 / 10)
		assert.ErrorIs(t, m.Status(t.Context()).Err, ErrNoAnswer, "it has run out")
	})
}

func TestPCPRenewalsArePacedAndNameTheAddress(t *testing.T) {
	simulate(t, "198.18.0.2", func(t *testing.T, g *gateway) {
		wishes := make(chan string, 100)
		g.serve(controlPort, func(b []byte) []byte {
			if len(b) == pcpMapSize {
				wishes <- netip.AddrFrom16([16]byte(b[44:])).Unmap().String()
				outside := g.outside.As16()
				copy(b[44:], outside[:])
				binary.BigEndian.PutUint32(b[4:], 1) // a lease of one second
			}
			b[1] |= replyBit
			return b
		})
		g.start()
		time.Sleep(7 * time.Second)
		require.Len(t, wishes, 2)
		assert.Equal(t, []string{"0.0.0.0", "198.18.0.2"}, []string{<-wishes, <-wishes})
	})
}

func TestAnnouncementsThatVoidALease(t *testing.T) {
	byPCP := func(age uint32) []byte {
		b := append(make([]byte, 0, pcpHeaderSize), pcpVersion, replyBit)[:pcpHeaderSize]
		binary.BigEndian.PutUint32(b[8:], age)
		return b
	}
	byPMP := func(age uint32, host byte) []byte {
		return append(binary.BigEndian.AppendUint32([]byte{pmpVersion, replyBit, 0, 0}, age), 198, 18, 0, host)
	}
	synctest.Test(t, func(t *testing.T) {
		held := lease{outside: netip.MustParseAddrPort("198.18.0.2:6107"), epoch: epoch{1000 * time.Second, time.Now()}}
		time.Sleep(160 * time.Second)
		assert.False(t, held.voidedBy(byPCP(1148)))
		assert.True(t, held.voidedBy(byPCP(1147)))
		assert.False(t, held.voidedBy(byPCP(1172)))
		assert.True(t, held.voidedBy(byPCP(1173)), "a server may also jump ahead")
		assert.False(t, held.voidedBy(byPMP(1138, 2)))
		assert.True(t, held.voidedBy(byPMP(1137, 2)))
		assert.True(t, held.voidedBy(byPMP(1160, 3)), "the address has changed")
	})
}
