package policy

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTestsAndProblemsAreBounded(t *testing.T) {
	_, problems := Parse(strings.Repeat("[[test]]\nfrom='a'\nto='b'\nport='icmp'\nexpect='deny'\n", maxTests+1))
	assert.Contains(t, fmt.Sprint(problems), "20000 tests at most")
	_, problems = Parse(strings.Repeat("[[allow]]\n", 2*MaxProblems))
	assert.Len(t, problems, MaxProblems)
}

func TestFragmentedPacketsAreBounded(t *testing.T) {
	eachVersion(t, func(t *testing.T, me, you netip.Addr) {
		f := filterAt(t, self, allow("friend", "self", "udp:53"))
		for id := range uint16(maxFragmented + 1) {
			require.Equal(t, pass, f.in(friend, udpFragment(you, me, id, 0, segment(9, 53, 0))))
		}
		assert.Equal(t, strayFragment, f.in(friend, udpFragment(you, me, 0, 1200, []byte("rest"))))
		assert.Equal(t, pass, f.in(friend, udpFragment(you, me, 1, 1200, []byte("rest"))))
	})
}

func TestExtensionHeadersAreBounded(t *testing.T) {
	f := filterAt(t, self, allow("friend", "self", "tcp:80"))
	for count, want := range map[int]Reason{maxExtensions: pass, maxExtensions + 1: malformed} {
		chain := bytes.Repeat([]byte{byte(extDestination), 0, 0, 0, 0, 0, 0, 0}, count)
		chain[len(chain)-8] = 6
		assert.Equal(t, want, f.in(friend, ipPacket(friend.IPv6, self.IPv6, extDestination, append(chain, segment(9, 80, tcpSYN)...))))
	}
}
