package store

import (
	"errors"
	"time"

	"go.etcd.io/bbolt"

	"tunneld/identity"
)

// Secrets are what admins keep for sign-ins, outside the roster. They are stored as JSON,
// so fields may be added, but not renamed.
type Secrets struct {
	Client Client  `json:"client,omitzero"`
	Grants []Grant `json:"grants,omitempty"`
}

// A Client is the session's registration with its provider.
type Client struct {
	Issuer string    `json:"issuer"`
	ID     string    `json:"id"`
	Secret string    `json:"secret,omitempty"` // empty for a public client
	Set    time.Time `json:"set"`
}

// A Grant is the refresh token of one machine's sign-in.
type Grant struct {
	Member   identity.ID `json:"member"`
	Subject  string      `json:"subject"` // as in the roster
	ClientID string      `json:"client_id"`
	Began    time.Time   `json:"began"`
	Expires  time.Time   `json:"expires"` // as in the roster

	Token   string      `json:"token"`
	Turn    uint64      `json:"turn"`             // how often it has been used
	By      identity.ID `json:"by"`               // the admin that did so last
	Stable  bool        `json:"stable,omitempty"` // and got the same token back
	Checked time.Time   `json:"checked"`          // when the roster last agreed with the provider
}

// Secrets returns them all.
func (s *Store) Secrets() (Secrets, error) {
	return read(s, func(tx *bbolt.Tx) (Secrets, error) {
		client, clientErr := getJSON[Client](tx, meta, clientKey)
		all, err := allJSON[Grant](tx, grants)
		return Secrets{client, all}, errors.Join(clientErr, err)
	})
}

// SaveSecrets replaces the client and those grants that changed has, and drops the grants
// of some members.
func (s *Store) SaveSecrets(changed Secrets, dropped ...identity.ID) error {
	return s.update(func(tx *bbolt.Tx) (err error) {
		if changed.Client == (Client{}) {
			err = meta.delete(tx, clientKey)
		} else {
			err = putJSON(tx, meta, clientKey, changed.Client)
		}
		for _, g := range changed.Grants {
			err = errors.Join(err, putJSON(tx, grants, g.Member[:], g))
		}
		for _, member := range dropped {
			err = errors.Join(err, grants.delete(tx, member[:]))
		}
		return err
	})
}
