package roster

import (
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// SSO is the provider with which people sign in. Nothing in it is secret.
type SSO struct {
	Issuer, ClientID string
	Allow, Scopes    []string
	GroupsClaim      string
	TrustAddresses   bool          // although the provider does not mark them as verified
	Lasts            time.Duration // one sign-in
	Invite           identity.ID
	Secret           []byte // of that invite, which admits nobody by itself

	set Stamp
}

// A Trust lets a workload join by its platform's token.
type Trust struct {
	Issuer, Audience string
	Claims           map[string]string
}

// A Token is what the roster keeps of one that has admitted a workload.
type Token struct {
	Hash    [32]byte
	Expires time.Time
}

// tokenMemory is how long past its end a token is remembered, for admins with slow clocks.
const tokenMemory = 24 * time.Hour

// Why a sign-in or a token admits nobody.
var (
	ErrSignInNeeded = errors.New("this invite admits nobody without a sign-in or a token; use it with `tunneld up`, from a current version of tunneld")
	ErrTokenSpent   = errors.New("that token has admitted a machine already; get a new one")
)

// SSO returns the session's provider, if it has one.
func (r *Roster) SSO() (SSO, bool) { return r.sso, r.sso.Issuer != "" }

// SetSSO replaces the provider, or with the zero SSO has none. It returns r if that is not new.
func (r *Roster) SetSSO(key identity.Key, s SSO, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	if err := s.check(); err != nil {
		return nil, err
	}
	if s.set = r.sso.set; proto.Equal(s.encode(), r.sso.encode()) {
		return r, nil
	}
	s.set = w.stamp(r.sso.set)
	detail := "off"
	if s.Issuer != "" {
		detail = s.Issuer + ", allowing " + summary(s.Allow)
	}
	return w.sign(Event{Kind: EventSSO, Detail: detail}, s.encode())
}

func (s SSO) check() error {
	return checkClaims(slices.Concat([]string{s.Issuer, s.ClientID, s.GroupsClaim}, s.Allow, s.Scopes)...)
}

func (t *Trust) check() error {
	if len(t.Claims) == 0 {
		return errors.New("a trust with no claim would admit everyone who uses that platform; narrow it with --claim KEY=VALUE")
	}
	return checkClaims(slices.Concat([]string{t.Issuer, t.Audience}, slices.Collect(maps.Keys(t.Claims)), slices.Collect(maps.Values(t.Claims)))...)
}

// credentials checks what a joiner brings beside its invite. It returns the person to admit
// it as, and the record that spends its token.
func (r *Roster) credentials(inv Invite, j Joiner) (p Person, spent []*pb.RosterChange, err error) {
	switch {
	case inv.SignIn && j.Person.Subject == "", inv.Trust != nil && j.Token.Hash == [32]byte{}:
		return p, nil, ErrSignInNeeded
	case inv.SignIn:
		p, err = j.Person.clean()
	case inv.Trust != nil:
		if slices.ContainsFunc(r.team.chains, func(c *chain) bool { return c.tokens.has(j.Token) }) {
			return p, nil, ErrTokenSpent
		}
		spent = append(spent, j.Token.encode())
	}
	if r.Barred(p) || r.Barred(Person{User: inv.User}) {
		return p, nil, ErrBarred
	}
	return p, spent, err
}

func (w *writer) dropTokens() (drops []*pb.RosterChange) {
	for t := range w.chain.tokens.all() {
		if w.now.Sub(t.Expires) > tokenMemory {
			drops = append(drops, &pb.RosterChange{Kind: &pb.RosterChange_ForgetToken{ForgetToken: t.Hash[:]}})
		}
	}
	return drops
}

func (s SSO) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Sso{Sso: &pb.RosterSSO{
		Issuer: s.Issuer, ClientId: s.ClientID, Allow: s.Allow, Scopes: s.Scopes, GroupsClaim: s.GroupsClaim, TrustAddresses: s.TrustAddresses,
		Lasts: int64(s.Lasts / time.Second), Invite: s.Invite[:], Secret: s.Secret, Set: s.set.encode(),
	}}}
}

func (d *decoder) sso(in *pb.RosterSSO) SSO {
	s := SSO{
		Issuer: in.GetIssuer(), ClientID: in.GetClientId(), Allow: slices.Clip(in.GetAllow()), Scopes: slices.Clip(in.GetScopes()),
		GroupsClaim: in.GetGroupsClaim(), TrustAddresses: in.GetTrustAddresses(), Lasts: d.span(in.GetLasts()),
		Invite: d.id(in.GetInvite()), Secret: in.GetSecret(), set: decodeStamp(in.GetSet()),
	}
	d.check(s.check())
	return s
}

func (t *Trust) encode() *pb.RosterTrust {
	if t == nil {
		return nil
	}
	return &pb.RosterTrust{Issuer: t.Issuer, Audience: t.Audience, Claims: t.Claims}
}

func (d *decoder) trust(in *pb.RosterTrust) *Trust {
	if in == nil {
		return nil
	}
	t := &Trust{in.Issuer, in.Audience, in.Claims}
	d.check(t.check())
	return t
}

func (t Token) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Token{Token: &pb.SpentToken{Hash: t.Hash[:], Expires: encodeTime(t.Expires)}}}
}
