package store

import (
	"net/netip"

	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/settings"
)

// Prefs are the choices of this machine's user. They are stored as JSON, so
// fields may be added, but not renamed.
type Prefs struct {
	Up   bool             `json:"up"`
	Host *api.HostOptions `json:"host,omitempty"` // how this machine hosts, if it does
	// Removed is a key of this machine that the host has said is removed.
	Removed identity.ID `json:"removed,omitzero"`
	// ExitNode is the member that carries all traffic to the internet; zero if none.
	ExitNode identity.ID `json:"exit_node,omitzero"`
	// Exposed leads from the ports that peers may reach in userspace mode to local ones.
	Exposed map[uint16]uint16 `json:"exposed,omitempty"`
	// Socks is where the proxy is served; zero for nowhere.
	Socks netip.AddrPort `json:"socks,omitzero"`
	// Offered is what this machine offers to route. The roster follows it.
	Offered api.RouteSet `json:"offered,omitzero"`
	// GuestPort is the UDP port that this gateway's guests call; zero if it has had none.
	GuestPort uint16 `json:"guest_port,omitempty"`
	// GuestEndpoints is where they were last heard.
	GuestEndpoints map[identity.ID]netip.AddrPort `json:"guest_endpoints,omitempty"`
	// Settings holds what `tunneld set` has changed.
	Settings settings.Values `json:"settings,omitempty"`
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
