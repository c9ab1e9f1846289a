// Package lab builds a small internet out of Linux namespaces, and runs tunneld
// on it.
//
//	a --- a-nat ---+
//	               core --- server
//	b --- b-nat ---+
//
// Nothing links a lab to the machine's own network, so a packet can only reach
// a host of the same lab, and labs can run in parallel. Each host also has its
// own processes, host name, /run and /etc/resolv.conf. The namespaces have no
// names: the kernel removes them, and ends their processes, however the program
// that made them ends.
//
//	func TestMain(m *testing.M) { lab.Main(m.Run) }
//
//	func TestTwoHomes(t *testing.T) {
//		l := lab.New(t, lab.Options{RTT: 40 * time.Millisecond})
//		session := l.Host("server", lab.Public).Boot().HostSession()
//		a := session.Join(l.Host("a", lab.Home))
//		b := session.Join(l.Host("b", lab.Home))
//		a.AwaitDirect(b)
//	}
//
// A method that cannot do its job fails the test, so call them from the test's
// own goroutine.
package lab
