package underlay

import (
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxSources is how many remotes a socket remembers.
	maxSources = 4096
	// sourceLife is how long it remembers a silent one.
	sourceLife = time.Minute
)

// sources remembers which of our addresses each remote sent to, since its NAT
// lets in answers from that address alone.
type sources struct {
	mu       sync.Mutex
	byRemote map[netip.AddrPort]source
}

type source struct {
	addr    netip.Addr
	seen    time.Time
	checked bool // whether unusual is known
	unusual bool // the kernel would choose another address
}

func (s *sources) note(remote netip.AddrPort, local netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byRemote == nil {
		s.byRemote = map[netip.AddrPort]source{}
	}
	entry, known := s.byRemote[remote]
	if !known && len(s.byRemote) >= maxSources {
		for victim := range s.byRemote {
			delete(s.byRemote, victim)
			break
		}
	}
	if entry.addr != local {
		entry = source{addr: local}
	}
	entry.seen = time.Now()
	s.byRemote[remote] = entry
}

// pinned returns the address to send from, or the zero Addr to leave it to the
// kernel. An address that the kernel would have chosen anyway is not pinned, so
// that a machine which moves to another link does not cling to the old one.
func (s *sources) pinned(remote netip.AddrPort) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry, known := s.byRemote[remote]
	if known && !entry.checked {
		entry.checked, entry.unusual = true, entry.addr != usualSource(remote)
		s.byRemote[remote] = entry
	}
	if !entry.unusual || time.Since(entry.seen) > sourceLife {
		return netip.Addr{}
	}
	return entry.addr
}

func (s *sources) forget(remote netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byRemote, remote)
}

// usualSource asks the kernel's routes for a source address. It sends nothing.
func usualSource(remote netip.AddrPort) netip.Addr {
	fd, err := udpSocket(familyOf(remote.Addr()))
	if err != nil {
		return netip.Addr{}
	}
	defer func() { _ = unix.Close(fd) }()
	sa := sockaddrOf(remote)
	if sa.call(unix.SYS_CONNECT, fd) != 0 {
		return netip.Addr{}
	}
	return localAddr(fd).Addr().WithZone("")
}
