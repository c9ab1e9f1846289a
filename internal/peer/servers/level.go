package servers

import (
	"slices"

	"tunneld/internal/session/roster"
)

// Below returns the servers in use that have stated a lower level. One that has not
// answered is not among them.
func (s *Set) Below(level roster.Level) []*Server {
	return slices.DeleteFunc(slices.Clone(s.All()), func(s *Server) bool {
		return s.Level() == 0 || roster.Level(s.Level()) >= level
	})
}
