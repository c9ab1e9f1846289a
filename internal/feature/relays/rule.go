package relays

import (
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

const (
	// verdictLife is how late a relay may notice that the clock has ended a member's access, or a rule.
	verdictLife = time.Second
	maxVerdicts = 4096
)

// A rule says whose datagrams this node passes on. It is asked for every batch, so it
// remembers its verdicts for a moment.
type rule struct {
	roster   ledger.View
	unlinked func(a, b identity.ID) bool

	mu       sync.Mutex
	verdicts map[pair]bool
	basis    *roster.Roster
	began    time.Time
}

type pair struct{ from, to identity.ID }

func (u *rule) allows(from, to identity.ID) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if r := u.roster.Current(); r != u.basis || time.Since(u.began) >= verdictLife || len(u.verdicts) >= maxVerdicts {
		u.verdicts, u.basis, u.began = make(map[pair]bool), r, time.Now()
	}
	allowed, known := u.verdicts[pair{from, to}]
	if !known {
		allowed = u.judge(u.basis, from, to)
		u.verdicts[pair{from, to}] = allowed
	}
	return allowed
}

func (u *rule) judge(r *roster.Roster, from, to identity.ID) bool {
	self, now := u.roster.Self(), time.Now()
	return r.Relay(self) != nil && r.Active(self, now) && r.Active(from, now) && r.Active(to, now) && !u.unlinked(from, to)
}
