//go:build linux

package lab

// A Pair is two nodes behind home routers, with a direct path between them.
type Pair struct {
	Session *Session
	A, B    *Node

	home, cafe *Router // where A is, and where it may go
}

// DirectPair hosts a session on a public machine, and joins a Pair to it.
func (l *Lab) DirectPair() *Pair {
	l.t.Helper()
	p := &Pair{Session: l.Host("server", Public).Boot().HostSession()}
	p.home, p.cafe = l.Router("home", Home), l.Router("cafe", Home)
	p.B = p.Session.Join(l.Host("b", Home))
	p.A = p.Session.Join(p.home.Host("a"))
	p.A.AwaitDirect(p.B)
	return p
}

// A Fault is a mishap that a Pair's traffic should outlive.
type Fault struct {
	Name  string
	Cause func(*Pair)
}

// Faults returns the mishaps. Lab.Heal undoes the one that lasts.
func Faults() []Fault {
	return []Fault{
		{"new network", func(p *Pair) { p.A.Move(p.cafe) }},
		{"new public address", func(p *Pair) { p.home.Renumber() }},
		{"direct path cut", func(p *Pair) { p.A.lab.Cut(p.A.Host, p.B.Host) }},
		{"peer restarted", func(p *Pair) { p.B.Restart() }},
		{"server killed", func(p *Pair) { p.Session.Host.Daemon.Kill() }},
	}
}
