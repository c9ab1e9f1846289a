package member

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
)

const defaultPolicyPort = 6111

// Config describes a member.
type Config struct {
	// Dir keeps the member's key and its copy of the roster. One member uses it at a
	// time. It is made if need be, and only an ephemeral member can do without.
	Dir string
	// Invite is needed to join, and not once Dir holds the membership.
	Invite string
	// Name is the name to ask for on first joining or hosting; the default is the
	// program's. If it is taken the host gives another, which [Member.Self] has.
	Name string
	// Ephemeral makes Close leave the session, and forget it.
	Ephemeral bool
	// Port is the machine's UDP port for peers and servers. With 0 it is any free one,
	// which a host keeps in Dir. A host's rendezvous takes the next two.
	Port uint16
	// PolicyPort is the TCP port that the policy must let a peer reach on this member,
	// for it to open a stream or a Connection here. The default is 6111.
	PolicyPort uint16
	// Log may be nil.
	Log *slog.Logger

	network underlay.Network
}

func (c Config) withDefaults() Config {
	c.Name = cmp.Or(c.Name, strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe"))
	c.PolicyPort = cmp.Or(c.PolicyPort, defaultPolicyPort)
	c.Log = cmp.Or(c.Log, slog.New(slog.DiscardHandler))
	if c.network == nil {
		c.network = underlay.System(underlay.Options{})
	}
	return c
}

func (m *Member) nodeConfig() node.Config {
	return node.Config{
		DialOutside: underlay.Dial,
		Network:     m.cfg.network,
		Proxy:       websock.ProxyFrom(os.Getenv),
		Store:       m.state.Store,
		Port:        m.cfg.Port,
		ServerPort:  m.cfg.Port + 1,
		Software:    roster.Software{Version: version()},
		Log:         m.cfg.Log,
	}.InUserspace(&m.stack)
}
