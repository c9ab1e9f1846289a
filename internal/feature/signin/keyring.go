package signin

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const (
	// maxSecret bounds a client's secret or a refresh token, in bytes.
	maxSecret = 16 << 10
	// rosterLag is how long a grant is kept for a sign-in that the roster does not show.
	rosterLag = time.Hour
)

// A keyring is an admin's secrets. It goes on in memory when the disk fails, since a
// refresh token that has been replaced cannot be had again.
type keyring struct {
	disk   *store.Store
	run    uint64     // tells these changes' numbers from those before a restart
	saving sync.Mutex // keeps writes in order

	mu      sync.Mutex
	current store.Client
	grants  map[identity.ID]*entry
	changes uint64
	saved   uint64 // the latest change on disk
	dropped map[identity.ID]bool
	unsaved error
}

type entry struct {
	store.Grant
	change uint64
	sure   time.Time // when the token was last known to be the latest
}

func openKeyring(disk *store.Store) (*keyring, error) {
	k := &keyring{disk: disk, run: rand.Uint64(), grants: make(map[identity.ID]*entry), dropped: make(map[identity.ID]bool)}
	stored, err := disk.Secrets()
	k.merge(stored)
	k.saved = k.changes
	return k, err
}

// now reads the wall clock alone, which goes on while the machine sleeps.
func now() time.Time { return time.Now().Round(0) }

// after returns the time, or just after t if that is later.
func after(t time.Time) time.Time {
	return slices.MaxFunc([]time.Time{now(), t.Add(1)}, time.Time.Compare)
}

func (k *keyring) client() store.Client {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current
}

func (k *keyring) setClient(c store.Client) {
	c.Set = after(k.client().Set)
	k.merge(store.Secrets{Client: c})
}

// merge takes what is later than it has, and reports whether that includes the client.
func (k *keyring) merge(theirs store.Secrets) (newClient bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if newClient = theirs.Client.Set.After(k.current.Set); newClient {
		k.current = theirs.Client
		k.changes++
	}
	for _, g := range theirs.Grants {
		k.put(g, time.Time{})
	}
	return newClient
}

func (k *keyring) put(g store.Grant, sure time.Time) {
	old := k.grants[g.Member]
	if old == nil && len(k.grants) >= roster.MaxMembers ||
		old != nil && cmp.Or(g.Began.Compare(old.Began), cmp.Compare(g.Turn, old.Turn), g.Checked.Compare(old.Checked)) <= 0 {
		return
	}
	k.changes++
	k.grants[g.Member] = &entry{g, k.changes, sure}
	delete(k.dropped, g.Member)
}

// keep takes a grant whose token has just come from the provider. A new one has no Began.
func (k *keyring) keep(g store.Grant) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if g.Began.IsZero() {
		g.Began = after(cmp.Or(k.grants[g.Member], new(entry)).Began)
	}
	k.put(g, now())
}

// confirm notes that the tokens of some grants are the latest.
func (k *keyring) confirm(which func(store.Grant) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.grants {
		if which(e.Grant) {
			e.sure = now()
		}
	}
}

// of returns the grant by which a member's present sign-in can be checked.
func (k *keyring) of(m roster.Member, sso roster.SSO) (entry, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.grants[holder(m)]
	if e == nil || !backs(e.Grant, m) || e.Token == "" || e.ClientID != sso.ClientID || identityOf(m.Person).Issuer != sso.Issuer {
		return entry{}, false
	}
	return *e, true
}

// holder returns the ID under which a member's grant is kept. One sign-in adds several
// devices, so a person's devices at a gateway share the grant of the latest.
func holder(m roster.Member) identity.ID {
	if !m.IsDevice() {
		return m.ID
	}
	return sha256.Sum256(slices.Concat([]byte("tunneld devices"), m.Guest.Gateway[:], []byte(m.Person.Subject)))
}

func backs(g store.Grant, m roster.Member) bool {
	return signedIn(m) && g.Subject == m.Person.Subject &&
		(g.Expires.Equal(m.Person.Expires) || m.IsDevice() && g.Expires.After(m.Person.Expires))
}

// since returns the client, and the first grants that changed after some change.
func (k *keyring) since(change uint64, most int) (secrets store.Secrets, upTo uint64, more bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	changed := slices.DeleteFunc(slices.Collect(maps.Values(k.grants)), func(e *entry) bool { return e.change <= change })
	secrets.Client, upTo = k.current, k.changes
	if more = len(changed) > most; more {
		slices.SortFunc(changed, func(a, b *entry) int { return cmp.Compare(a.change, b.change) })
		changed, upTo = changed[:most], changed[most-1].change
	}
	for _, e := range changed {
		secrets.Grants = append(secrets.Grants, e.Grant)
	}
	return secrets, upTo, more
}

// prune drops the grants of sign-ins that are over.
func (k *keyring) prune(r *roster.Roster) {
	k.mu.Lock()
	defer k.mu.Unlock()
	needed := make(map[*entry]bool)
	for m := range r.Members() {
		if e := k.grants[holder(m)]; e != nil && backs(e.Grant, m) {
			needed[e] = true
		}
	}
	for id, e := range k.grants {
		if r.Removed(id) || !needed[e] && time.Since(e.Checked).Abs() > rosterLag {
			k.drop(id)
		}
	}
}

// forget drops everything if that is still called for, as it is not once new secrets have come.
func (k *keyring) forget(still func() bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !still() {
		return
	}
	if k.current != (store.Client{}) {
		k.current = store.Client{}
		k.changes++
	}
	for id := range k.grants {
		k.drop(id)
	}
}

func (k *keyring) drop(id identity.ID) {
	delete(k.grants, id)
	k.dropped[id] = true
	k.changes++
}

// save writes what the disk lacks, if anything.
func (k *keyring) save() error {
	k.saving.Lock()
	defer k.saving.Unlock()
	changed, upTo, _ := k.since(k.saved, roster.MaxMembers)
	if upTo == k.saved {
		return nil
	}
	k.mu.Lock()
	dropped := slices.Collect(maps.Keys(k.dropped))
	k.mu.Unlock()
	err := k.disk.SaveSecrets(changed, dropped...)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.unsaved = err; err == nil {
		k.saved = upTo
		if k.changes == upTo {
			clear(k.dropped)
		}
	}
	return err
}

func (k *keyring) saveError() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.unsaved
}
