package store

import "go.etcd.io/bbolt"

// Portal is how the self-service page is served. Its certificate comes from one of ACME,
// CertFile and Proxy.
type Portal struct {
	URL      string `json:"url"`
	Listen   string `json:"listen"`
	Endpoint string `json:"endpoint"`
	Devices  int    `json:"devices"`

	ACME     string `json:"acme,omitempty"`
	CertFile string `json:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty"`
	Proxy    bool   `json:"proxy,omitempty"`
}

// ACME is what the page has from a certificate authority. The keys are in the form of SEC 1.
type ACME struct {
	Directory  string   `json:"directory"`
	AccountKey []byte   `json:"account_key"`
	Key        []byte   `json:"key,omitempty"`
	Chain      [][]byte `json:"chain,omitempty"`
}

// ACME returns the zero value until it is first set.
func (s *Store) ACME() (ACME, error) {
	return read(s, func(tx *bbolt.Tx) (ACME, error) { return getJSON[ACME](tx, meta, acmeKey) })
}

// SetACME replaces it.
func (s *Store) SetACME(a ACME) error {
	return s.update(func(tx *bbolt.Tx) error { return putJSON(tx, meta, acmeKey, a) })
}
