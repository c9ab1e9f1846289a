package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
)

const (
	backupMagic   = "tunneld-backup"
	backupVersion = 1
)

// Why a backup is refused.
var (
	ErrNotBackup     = errors.New("this is not a tunneld backup; make one with `tunneld backup FILE` on the host")
	ErrBackupDamaged = errors.New("the backup is damaged or cut off; copy it again, or use another")
	ErrBackupNewer   = errors.New("the backup comes from a newer version of tunneld; upgrade tunneld")
)

// A Backup is what another machine needs to become the session's host.
type Backup struct {
	Key       identity.Key
	Roster    *roster.Roster
	Options   api.HostOptions
	History   []roster.Event
	Recent    []Recent
	GuestPort uint16
}

// backupBody is a Backup as JSON. Fields may be added, but not renamed.
type backupBody struct {
	Seed      []byte          `json:"seed"`
	Roster    []byte          `json:"roster"`
	Options   api.HostOptions `json:"options"`
	History   []roster.Event  `json:"history"`
	Recent    []Recent        `json:"recent"`
	GuestPort uint16          `json:"guest_port,omitempty"`
}

// Backup reads the state of a host.
func (s *Store) Backup() (b Backup, err error) {
	key, r, member, err := s.Membership()
	prefs, prefsErr := s.Prefs()
	if err := errors.Join(err, prefsErr); err != nil {
		return b, err
	}
	if !member || r.Host().ID != key.ID() || prefs.Host == nil {
		return b, roster.ErrNotHost
	}
	history, err := s.History()
	recent, recentErr := s.Recent()
	return Backup{key, r, *prefs.Host, history, recent, prefs.GuestPort}, errors.Join(err, recentErr)
}

// Restore makes a machine that is in no session the host of b's, in a new epoch.
func (s *Store) Restore(b Backup, now time.Time) error {
	r, err := b.Roster.Restore(b.Key, now)
	if err != nil {
		return err
	}
	// The membership goes last, since the rest means nothing without it.
	err = errors.Join(s.AddHistory(b.History), s.SaveRecent(b.Recent...),
		s.UpdatePrefs(func(p *Prefs) { p.Up, p.Host, p.GuestPort = true, &b.Options, b.GuestPort }))
	if err != nil {
		return err
	}
	return s.SaveMembership(b.Key, r)
}

// Encode returns two lines: the format's name, its version and the SHA-256 of
// the second line; and JSON.
func (b Backup) Encode() ([]byte, error) {
	seed := b.Key.Seed()
	body, err := json.Marshal(backupBody{seed[:], b.Roster.Since(roster.Head{}), b.Options, b.History, b.Recent, b.GuestPort})
	if err != nil {
		return nil, err
	}
	file := fmt.Appendf(nil, "%s %d %x\n%s\n", backupMagic, backupVersion, sha256.Sum256(body), body)
	if len(file) > api.MaxBackup {
		return nil, fmt.Errorf("the backup would be over the limit of %d MiB; copy the state directory instead", api.MaxBackup>>20)
	}
	return file, nil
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
	r, err := roster.Open(identity.SessionOf(key.ID()), body.Roster)
	if err != nil {
		return b, ErrBackupDamaged
	}
	return Backup{key, r, body.Options, body.History, body.Recent, body.GuestPort}, nil
}
