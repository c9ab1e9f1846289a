package signin

import (
	"errors"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/store"
	"tunneld/internal/wire/pb"
)

func encodeSecrets(s store.Secrets, change uint64, more bool) *pb.Secrets {
	m := &pb.Secrets{Change: change, More: more}
	if c := s.Client; c != (store.Client{}) {
		m.Client = &pb.Secrets_Client{Issuer: c.Issuer, Id: c.ID, Secret: c.Secret, Set: c.Set.UnixNano()}
	}
	for _, g := range s.Grants {
		m.Grants = append(m.Grants, &pb.Secrets_Grant{
			Member: g.Member[:], Subject: g.Subject, ClientId: g.ClientID, Began: g.Began.UnixNano(), Expires: g.Expires.UnixNano(),
			Token: g.Token, Turn: g.Turn, By: g.By[:], Stable: g.Stable, Checked: g.Checked.UnixNano(),
		})
	}
	return m
}

func decodeSecrets(m *pb.Secrets) (s store.Secrets, _ error) {
	if c := m.GetClient(); c != nil {
		s.Client = store.Client{Issuer: c.Issuer, ID: c.Id, Secret: c.Secret, Set: time.Unix(0, c.Set)}
	}
	if len(s.Client.Secret) > maxSecret || len(m.GetGrants()) > grantsAtOnce {
		return s, errMalformed
	}
	for _, g := range m.GetGrants() {
		member, memberErr := identity.IDFromBytes(g.Member)
		by, byErr := identity.IDFromBytes(g.By)
		if errors.Join(memberErr, byErr) != nil || len(g.Token) > maxSecret || len(g.Subject)+len(g.ClientId) > maxSecret/2 {
			return s, errMalformed
		}
		s.Grants = append(s.Grants, store.Grant{
			Member: member, Subject: g.Subject, ClientID: g.ClientId, Began: time.Unix(0, g.Began), Expires: time.Unix(0, g.Expires),
			Token: g.Token, Turn: g.Turn, By: by, Stable: g.Stable, Checked: time.Unix(0, g.Checked),
		})
	}
	return s, nil
}
