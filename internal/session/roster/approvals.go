package roster

// Routes returns m's routes in force.
func (r *Roster) Routes(m Member) Routes { return m.Routes() }
