package rendezvous

// A Census is who uses a server at one moment.
type Census struct {
	Sessions                 int
	Members                  int // those that are registered
	UDPBindings, TCPBindings int
}

// Census counts the server's tables.
func (s *Server) Census() Census {
	s.mu.RLock()
	defer s.mu.RUnlock()
	census := Census{Sessions: len(s.sessions)}
	for _, b := range s.bindings.byNumber {
		if b.participant.member() {
			census.Members++
		}
		if b.route.isStream() {
			census.TCPBindings++
		} else {
			census.UDPBindings++
		}
	}
	return census
}
