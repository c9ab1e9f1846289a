package names

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

const (
	// maxTagged is how many of a tag's members one answer has.
	maxTagged = 16
	// presenceRest is how long the word on who is online stands.
	presenceRest = 2 * time.Second
)

// presence asks who is online only when a tag is looked up.
type presence struct {
	sync.Mutex
	at     time.Time
	online map[identity.ID]bool
}

func (s *Service) whoIsOnline() map[identity.ID]bool {
	s.presence.Lock()
	defer s.presence.Unlock()
	if time.Since(s.presence.at) >= presenceRest {
		s.presence.online, s.presence.at = s.Online(s.Tasks.Context()), time.Now()
	}
	return s.presence.online
}

// A live roster puts members in place of tags.
type live struct {
	*roster.Roster
	online func() map[identity.ID]bool
}

func (s *Service) live() live { return live{s.Roster.Current(), s.whoIsOnline} }

// Meaning draws a tag's members in random order, which spreads their load.
func (r live) Meaning(name string) (roster.Meaning, bool) {
	meaning, exists := r.Roster.Meaning(name)
	if len(meaning.Tags) == 0 {
		return meaning, exists
	}
	var tagged []roster.Member
	online, now := r.online(), time.Now()
	for m := range r.Members() {
		has := slices.ContainsFunc(m.Tags, func(tag string) bool { return slices.Contains(meaning.Tags, tag) })
		if has && r.Active(m.ID, now) && (online == nil || online[m.ID] || m.Guest != nil && online[m.Guest.Gateway]) {
			tagged = append(tagged, m)
		}
	}
	rand.Shuffle(len(tagged), func(i, j int) { tagged[i], tagged[j] = tagged[j], tagged[i] })
	meaning.Members, meaning.Tags = append(meaning.Members, tagged[:min(len(tagged), maxTagged)]...), nil
	return meaning, exists
}
