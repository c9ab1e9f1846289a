package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"tunneld/identity"
)

// Limits of what is remembered of peers.
const (
	MaxRecent    = 256  // peers; the stalest make room
	MaxDirect    = 1024 // peers with addresses from `connect`
	MaxPeerAddrs = 4    // of either kind, for one peer; the oldest make room
)

// A Recent is a peer that this machine has talked to.
type Recent struct {
	ID    identity.ID      `json:"id"`
	Addrs []netip.AddrPort `json:"addrs,omitempty"` // that worked, the latest first
	Seen  time.Time        `json:"seen"`
}

// LatestFirst orders peers by how far from now they were seen, so that those from
// before the clock was set back do not stay ahead of all others.
func LatestFirst(a, b Recent) int {
	now := time.Now()
	return cmp.Compare(now.Sub(a.Seen).Abs(), now.Sub(b.Seen).Abs())
}

type directAddrs struct {
	ID    identity.ID `json:"id"`
	Addrs []string    `json:"addrs"`
}

// Recent returns the recent peers, the latest first.
func (s *Store) Recent() ([]Recent, error) { return read(s, loadRecent) }

func loadRecent(tx *bbolt.Tx) ([]Recent, error) {
	peers, err := allJSON[Recent](tx, recent)
	slices.SortStableFunc(peers, LatestFirst)
	return peers, err
}

// SaveRecent records peers in one write. Their addresses go before those already
// stored; zero addresses, as of relayed peers, are left out.
func (s *Store) SaveRecent(peers ...Recent) error {
	return s.update(func(tx *bbolt.Tx) error {
		for _, peer := range peers {
			old, err := getJSON[Recent](tx, recent, peer.ID[:])
			peer.Addrs = newest(peer.Addrs, old.Addrs)
			if err := errors.Join(err, putJSON(tx, recent, peer.ID[:], peer)); err != nil {
				return err
			}
		}
		all, err := loadRecent(tx)
		for _, stale := range all[min(len(all), MaxRecent):] {
			err = errors.Join(err, recent.delete(tx, stale.ID[:]))
		}
		return err
	})
}

// Direct returns the addresses that `connect` gave, as host:port, the latest first.
func (s *Store) Direct() (map[identity.ID][]string, error) {
	return read(s, func(tx *bbolt.Tx) (map[identity.ID][]string, error) {
		peers, err := allJSON[directAddrs](tx, direct)
		addrs := make(map[identity.ID][]string, len(peers))
		for _, peer := range peers {
			addrs[peer.ID] = peer.Addrs
		}
		return addrs, err
	})
}

// AddDirect remembers an address that the user gave for a peer.
func (s *Store) AddDirect(peer identity.ID, addr string) error {
	return s.update(func(tx *bbolt.Tx) error {
		all, err := allJSON[directAddrs](tx, direct)
		if err != nil {
			return err
		}
		var old []string
		if i := slices.IndexFunc(all, func(d directAddrs) bool { return d.ID == peer }); i >= 0 {
			old = all[i].Addrs
		} else if len(all) >= MaxDirect {
			return fmt.Errorf("it holds direct addresses for %d peers, the most it can; use a rendezvous for more", MaxDirect)
		}
		return putJSON(tx, direct, peer[:], directAddrs{peer, newest([]string{addr}, old)})
	})
}

// ForgetPeer drops all addresses of a peer.
func (s *Store) ForgetPeer(peer identity.ID) error {
	return s.update(func(tx *bbolt.Tx) error {
		return errors.Join(recent.delete(tx, peer[:]), direct.delete(tx, peer[:]))
	})
}

// newest returns the first MaxPeerAddrs addresses that are distinct and not zero.
func newest[T comparable](fresh, old []T) (addrs []T) {
	var zero T
	for _, addr := range slices.Concat(fresh, old) {
		if addr != zero && len(addrs) < MaxPeerAddrs && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
