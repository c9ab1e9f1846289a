package ruleset

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

var knock = Packet{Interface: "eth0", Protocol: syscall.IPPROTO_UDP, Port: 6107}

func TestDrops(t *testing.T) {
	const closed, open = ":INPUT DROP [0:0]\n:sub - [0:0]\n", ":INPUT ACCEPT [0:0]\n:sub - [0:0]\n"
	for saved, dropped := range map[string]bool{
		closed: true,
		open:   false,
		closed + "-A INPUT -p udp -m udp --dport 6107 -j ACCEPT":                    false,
		closed + "-A INPUT -p tcp -m tcp --dport 6107 -j ACCEPT":                    true,
		closed + "-A INPUT -p udp -m udp ! --dport 6107 -j ACCEPT":                  true,
		closed + "-A INPUT -p udp -m udp --sport 53 -j ACCEPT":                      true,
		closed + "-A INPUT -p udp -m multiport --dports 1,6000:7000 -j ACCEPT":      false,
		closed + "-A INPUT -i eth+ -j ACCEPT":                                       false,
		closed + "-A INPUT -i eth -j ACCEPT":                                        true,
		closed + "-A INPUT -s 10.0.0.0/8 -j ACCEPT":                                 true,
		closed + "-A INPUT -m state --state RELATED,ESTABLISHED -j ACCEPT":          true,
		closed + `-A INPUT -m comment --comment "a \" -j ACCEPT" -j LOG`:            true,
		closed + "-A INPUT -m set --match-set friends src -j ACCEPT":                false,
		closed + "-A INPUT -j sub\n-A sub -j RETURN\n-A sub -j ACCEPT":              true,
		closed + "-A INPUT -j sub\n-A INPUT -j ACCEPT":                              false,
		closed + "-A INPUT -g sub\n-A INPUT -j ACCEPT":                              true,
		open + "-A INPUT -p udp -j REJECT --reject-with icmp-port-unreachable":      true,
		open + "-A INPUT -m limit --limit 3/min -j DROP":                            false,
		open + "-A INPUT -j sub\n-A sub -m mark --mark 1 -j RETURN\n-A sub -j DROP": false,
	} {
		table := parseSaved(IPv4, saved)
		assert.Equal(t, dropped, table.Drops(table.Chain("INPUT"), knock), saved)
	}
}

func FuzzParseSaved(f *testing.F) {
	f.Add(":INPUT DROP [0:0]\n:a - [0:0]\n-A INPUT ! -i lo -p udp --dports 1:2,3 -j a\n-A a -g INPUT\n")
	f.Fuzz(func(t *testing.T, saved string) {
		table := parseSaved(IPv4, saved)
		for _, c := range table.Chains {
			if dropped := table.Drops(c, knock); len(c.rules()) == 0 {
				assert.Equal(t, c.DeniesByDefault(), dropped)
			}
		}
	})
}
