package authority

import (
	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// OnBehalf is [Authority.As] for a feature, which has only a Signer.
func OnBehalf(s Signer, user string) Signer { return onBehalf{s, user} }

type onBehalf struct {
	signer Signer
	user   string
}

func (o onBehalf) Change(command string, edit Edit) error {
	return o.signer.Change(command, func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return edit(r.As(o.user), key)
	})
}
