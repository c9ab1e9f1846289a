package punch

// SetNoSpray replaces Config.NoSpray, from the next attempt to reach a peer on.
func (s *Socket) SetNoSpray(forbid bool) { s.do(func(m *machine) { m.self.noSpray = forbid }) }
