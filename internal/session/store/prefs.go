package store

import (
	"net/netip"
	"time"

	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/base/settings"
)

// Prefs are the choices of this machine's user. They are stored as JSON, so
// fields may be added, but not renamed.
type Prefs struct {
	Up   bool     `json:"up"`
	Host *Hosting `json:"host,omitempty"` // how this machine hosts, if it does
	// Removed is a key of this machine that the host has said is removed.
	Removed identity.ID `json:"removed,omitzero"`
	// Superseded is set on a host whose backup another machine has restored.
	Superseded *Supersession `json:"superseded,omitempty"`
	// FormerHost is where the host that this one replaced was reached, until it is told.
	FormerHost []string `json:"former_host,omitempty"`
	// ExitNode is the member that carries all traffic to the internet; zero if none.
	ExitNode identity.ID `json:"exit_node,omitzero"`
	// AutoExit lets the daemon replace ExitNode with a better one.
	AutoExit bool `json:"auto_exit,omitempty"`
	// RouteChoices has the only router to use for a network, or zero to ignore routes to it.
	RouteChoices map[netip.Prefix]identity.ID `json:"route_choices,omitempty"`
	// Exposed leads from the ports that peers may reach in userspace mode to local ones.
	Exposed    map[uint16]uint16 `json:"exposed,omitempty"`
	ExposedUDP map[uint16]uint16 `json:"exposed_udp,omitempty"`
	// Socks is where the proxy is served; zero for nowhere.
	Socks netip.AddrPort `json:"socks,omitzero"`
	// GuardedSocks takes its place if the proxy has a password, which the first release would not ask for.
	GuardedSocks Proxy `json:"guarded_socks,omitzero"`
	// Offered is what this machine offers to route. The roster follows it.
	Offered Routes `json:"offered,omitzero"`
	// GuestPort is the UDP port that this gateway's guests call; zero if it has had none.
	GuestPort uint16 `json:"guest_port,omitempty"`
	// GuestEndpoints is where they were last heard.
	GuestEndpoints map[identity.ID]netip.AddrPort `json:"guest_endpoints,omitempty"`
	// Portal is the self-service page that this admin serves; zero for none.
	Portal Portal `json:"portal,omitzero"`
	// Settings holds what `tunneld set` has changed.
	Settings settings.Values `json:"settings,omitempty"`
	SetUp    SetUp           `json:"set_up,omitzero"`
}

// Hosting is how a session was hosted. With neither Direct nor Rendezvous, a
// rendezvous runs inside the node.
type Hosting struct {
	Direct     bool         `json:"direct,omitempty"`
	Rendezvous []string     `json:"rendezvous,omitempty"` // locators
	Advertise  []string     `json:"advertise,omitempty"`
	ListenTCP  string       `json:"listen_tcp,omitempty"`
	RelayLimit int64        `json:"relay_limit,omitempty"`
	Range      netip.Prefix `json:"range,omitzero"`
}

// Routes are [roster.Routes] as they are stored.
type Routes struct {
	Prefixes []netip.Prefix                `json:"prefixes,omitempty"`
	Exit     bool                          `json:"exit,omitempty"`
	NoNAT    []netip.Prefix                `json:"no_nat,omitempty"`
	Mapped   map[netip.Prefix]netip.Prefix `json:"mapped,omitempty"`
}

// A Supersession is what a host knew when it stepped down.
type Supersession struct {
	Restored time.Time `json:"restored"`
	// Removed names members that it had removed, and that its successor still listed.
	Removed []string `json:"removed,omitempty"`
}

func loadPrefs(tx *bbolt.Tx) (Prefs, error) { return getJSON[Prefs](tx, meta, prefsKey) }

// Prefs returns the preferences, which are zero until they are first set.
func (s *Store) Prefs() (Prefs, error) { return read(s, loadPrefs) }

// SetPrefs replaces the preferences.
func (s *Store) SetPrefs(prefs Prefs) error {
	return s.UpdatePrefs(func(p *Prefs) { *p = prefs })
}

// UpdatePrefs changes some preferences without losing a concurrent change to
// others. The function must not use the Store.
func (s *Store) UpdatePrefs(change func(*Prefs)) error {
	return s.update(func(tx *bbolt.Tx) error {
		prefs, err := loadPrefs(tx)
		if err != nil {
			return err
		}
		change(&prefs)
		return putJSON(tx, meta, prefsKey, prefs)
	})
}
