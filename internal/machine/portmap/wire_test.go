package portmap

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net/netip"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
)

var sample = router{Route: Route{Local: netip.MustParseAddr("192.168.1.10")}, port: 6107}

func TestGoldenRequests(t *testing.T) {
	assert.Equal(t, "02010000"+"00000258"+"00000000000000000000ffffc0a8010a"+
		"010000000000000000000000"+"11000000"+"17db17dc"+"00000000000000000000ffff00000000",
		hex.EncodeToString(pcp{sample, [12]byte{1}}.mapRequest(anyAddress(6108), lifetime)))
	assert.Equal(t, "00010000"+"17db17dc"+"00000258", hex.EncodeToString(natPMP{sample}.mapRequest(6108, lifetime)))
}

func FuzzReplies(f *testing.F) {
	p := pcp{router: sample}
	granted := p.mapRequest(anyAddress(6107), lifetime)
	granted[1] |= replyBit
	f.Add(granted, []byte{})
	f.Add([]byte("\x00\x81\x00\x00\x00\x00\x00\x01\x17\xdb\x17\xdb\x00\x00\x02\x58"), []byte("\x00\x80\x00\x03\x00\x00\x00\x01"))
	f.Add(fmt.Appendf(nil, description, "/control"), []byte("HTTP/1.1 200 OK\r\nLocation: http://192.168.1.1/\r\n\r\n"))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		lease{}.voidedBy(a)
		parseLocation(b)
		if p.isMapReply(a) {
			l, err := parsePCPLease(a)
			assert.Equal(t, err == nil, l.outside.IsValid())
		}
		if (natPMP{sample}).isMapReply(a) && isPMPAddressReply(b) {
			_, err := parsePMPLease(b, a)
			assert.Equal(t, pmpResult(a), err)
		}
		services, err := parseServices(bytes.NewReader(a), &url.URL{})
		assert.Equal(t, err == nil, len(services) > 0)
	})
}
