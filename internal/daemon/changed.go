package daemon

import (
	"encoding/json"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/settings"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

// A snapshot is all that a command can change. It leaves out what others sign and what
// the daemon merely learns, so two that differ around a command mean that it did something.
type snapshot struct {
	Self         identity.ID
	Signed       string // at level 1, the host's head
	Position     uint64 // at level 2, an admin's place in its chain
	Admins       []roster.Admin
	RecoveryKey  identity.ID
	Prefs        store.Prefs
	InForce      settings.Values
	Direct       map[identity.ID][]string
	ClientSecret string
	Proxy        netip.AddrPort
	Up           bool
}

// snapshot leaves out what it cannot read, which makes that a change.
func (d *daemon) snapshot() string {
	s := snapshot{InForce: d.settings(), Proxy: d.proxyAddress(), Up: d.current().node != nil}
	if key, r, member, _ := d.store.Membership(); member {
		s.Self, s.Position = key.ID(), r.Position(key.ID())
		if r.Level() == roster.Level1 && r.Host().ID == key.ID() {
			s.Signed = r.Head().String()
		}
		s.RecoveryKey, _ = r.RecoveryKey()
		for _, admin := range r.Admins() {
			admin.Heard = time.Time{}
			s.Admins = append(s.Admins, admin)
		}
	}
	s.Prefs, _ = d.store.Prefs()
	s.Prefs.Settings, s.Prefs.GuestEndpoints = settings.Merge(s.Prefs.Settings), nil
	s.Prefs.SetUp = store.SetUp{Paused: s.Prefs.SetUp.Paused}
	s.Direct, _ = d.store.Direct()
	secrets, _ := d.store.Secrets()
	s.ClientSecret = secrets.Client.Secret
	text, _ := json.Marshal(s) // of what is stored as JSON anyway
	return string(text)
}
