package store

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

const (
	backupMagic   = "tunneld-backup"
	backupVersion = 2 // the highest; a backup has its roster's level

	// MaxBackup is the most bytes in a backup.
	MaxBackup = 64 << 20
)

// Why a backup is refused.
var (
	ErrNotBackup     = errors.New("this is not a tunneld backup; make one with `tunneld backup FILE` on the host")
	ErrBackupDamaged = errors.New("the backup is damaged or cut off; copy it again, or use another")
	ErrBackupNewer   = errors.New("the backup comes from a newer version of tunneld; upgrade tunneld")
)

// A Backup is what another machine needs to take a full admin's place.
type Backup struct {
	Key       identity.Key
	Roster    *roster.Roster
	Options   Hosting
	History   []roster.Event
	Recent    []Recent
	GuestPort uint16
	Policies  []string
	Secrets   Secrets
	// Removed has the keys whose removals are not in History, since [Backup.Fit] once dropped them.
	Removed []identity.ID
}

// backupBody is a Backup as JSON. Fields may be added, but not renamed.
type backupBody struct {
	Seed      []byte           `json:"seed"`
	Session   identity.Session `json:"session,omitzero"` // unless the seed is the founder's
	Roster    []byte           `json:"roster"`
	Options   Hosting          `json:"options"`
	History   []roster.Event   `json:"history"`
	Recent    []Recent         `json:"recent"`
	GuestPort uint16           `json:"guest_port,omitempty"`
	Policies  []string         `json:"policies,omitempty"`
	Secrets   Secrets          `json:"secrets,omitzero"`
	Removed   []identity.ID    `json:"removed,omitempty"`
}

// Backup reads the state of a full admin.
func (s *Store) Backup() (b Backup, err error) {
	key, r, member, err := s.Membership()
	prefs, prefsErr := s.Prefs()
	if err := errors.Join(err, prefsErr); err != nil {
		return b, err
	}
	if !member || r.Role(key.ID()) != roster.RoleFull {
		return b, roster.ErrNotHost
	}
	var options Hosting
	if r.Host().ID == key.ID() && prefs.Host != nil {
		options = *prefs.Host
	}
	history, err := s.History()
	recent, recentErr := s.Recent()
	texts, textsErr := s.latestPolicyTexts(history)
	secrets, secretsErr := s.Secrets()
	unlogged, removedErr := s.removedBesides(history)
	return Backup{key, r, options, history, recent, prefs.GuestPort, texts, secrets, unlogged}, errors.Join(err, recentErr, textsErr, secretsErr, removedErr)
}

// Restore makes this machine the admin that b saved, in a new epoch.
func (s *Store) Restore(b Backup, now time.Time) error {
	r, err := b.Roster.Restore(b.Key, now)
	if err != nil {
		return err
	}
	var options *Hosting
	if r.Host().ID == b.Key.ID() {
		options = &b.Options
	}
	// The membership goes last, since the rest means nothing without it.
	err = errors.Join(s.AddHearsay(b.History), s.addRemoved(b.Removed), s.AddPolicyText(b.Policies...), s.SaveRecent(b.Recent...), s.SaveSecrets(b.Secrets),
		s.UpdatePrefs(func(p *Prefs) { p.Up, p.Host, p.GuestPort = true, options, b.GuestPort }))
	if err != nil {
		return err
	}
	if err := s.SaveMembership(b.Key, r); err != nil {
		return err
	}
	return s.UpdatePrefs(func(p *Prefs) { p.Superseded = nil })
}

// Fit drops the oldest events until b has at most limit bytes, and returns how many.
// It keeps the keys that they removed, and the events that say which others are void.
func (b *Backup) Fit(limit int) (dropped int, _ error) {
	file, err := b.encode()
	if err != nil || len(file) <= limit {
		return 0, err
	}
	excess := len(file) - limit + len(`,"removed":[]`)
	var kept []roster.Event
	for _, e := range b.History {
		if excess <= 0 || len(e.Kept) > 0 {
			kept = append(kept, e)
			continue
		}
		text, err := json.Marshal(e)
		if err != nil {
			return 0, err
		}
		excess -= len(text)
		if e.Kind == roster.EventRemoved {
			b.Removed = append(b.Removed, e.Member)
			excess += len(e.Member.String()) + len(`"",`)
		}
	}
	dropped, b.History = len(b.History)-len(kept), kept
	return dropped, nil
}

// Encode returns two lines: the format's name, its version and the SHA-256 of
// the second line; and JSON.
func (b Backup) Encode() ([]byte, error) {
	file, err := b.encode()
	if len(file) > MaxBackup {
		return nil, fmt.Errorf("the backup would be over the limit of %d MiB; copy the state directory instead", MaxBackup>>20)
	}
	return file, err
}

func (b Backup) encode() ([]byte, error) {
	seed := b.Key.Seed()
	var session identity.Session
	if b.Roster.Host().ID != b.Key.ID() {
		session = b.Roster.Session()
	}
	body, err := json.Marshal(backupBody{seed[:], session, b.Roster.Since(roster.Head{}), b.Options, b.History, b.Recent, b.GuestPort, b.Policies, b.Secrets, b.Removed})
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "%s %d %x\n%s\n", backupMagic, b.Roster.Level(), sha256.Sum256(body), body), nil
}

// ParseBackup reads the result of [Backup.Encode], whatever became of its line ends.
func ParseBackup(file []byte) (b Backup, err error) {
	header, text, _ := bytes.Cut(bytes.TrimLeft(file, "\ufeff \t\r\n"), []byte("\n"))
	if !bytes.HasPrefix(header, []byte(backupMagic)) {
		return b, ErrNotBackup
	}
	var (
		version string
		sum     []byte
		body    backupBody
	)
	_, err = fmt.Sscanf(string(header), backupMagic+" %s %x", &version, &sum)
	if n, _ := strconv.Atoi(version); n > backupVersion {
		return b, ErrBackupNewer
	}
	text = bytes.TrimSpace(text)
	if want := sha256.Sum256(text); err != nil || !bytes.Equal(sum, want[:]) ||
		json.Unmarshal(text, &body) != nil || len(body.Seed) != len(identity.Seed{}) {
		return b, ErrBackupDamaged
	}
	key := identity.KeyFromSeed(identity.Seed(body.Seed))
	r, err := roster.Open(cmp.Or(body.Session, identity.SessionOf(key.ID())), body.Roster)
	if err != nil || r.Role(key.ID()) != roster.RoleFull {
		return b, ErrBackupDamaged
	}
	return Backup{key, r, body.Options, body.History, body.Recent, body.GuestPort, body.Policies, body.Secrets, body.Removed}, nil
}
