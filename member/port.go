package member

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"tunneld/internal/node"
	"tunneld/rendezvous"
)

const (
	// portFile, in Dir, keeps a host where its members and invites expect it.
	portFile = "port"
	// A host takes a run of ports, below those that systems hand to clients.
	hostPorts                = 3
	firstFreePort, freePorts = 20000, 12000
	portTries                = 100
)

// onHostPort starts a host on Config.Port, or else on the port that choose returns.
func (m *Member) onHostPort(choose func() (uint16, error), start func(node.Config) (*node.Node, error)) (_ *node.Node, err error) {
	if m.cfg.Ephemeral && m.cfg.Dir != "" {
		return nil, errors.New("an Ephemeral host would erase its session's key from Config.Dir; leave one of the two out")
	}
	if m.cfg.Port == 0 {
		if m.cfg.Port, err = choose(); err != nil {
			return nil, err
		}
	}
	if highest := uint16(math.MaxUint16 - hostPorts + 1); m.cfg.Port > highest {
		return nil, fmt.Errorf("a host takes %d ports in a row, so its Config.Port can be at most %d", hostPorts, highest)
	}
	n, err := start(m.nodeConfig())
	if kept, _ := m.keptPort(); err != nil || m.cfg.Dir == "" || kept == m.cfg.Port {
		return n, err
	}
	if err := m.keepPort(); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	return n, nil
}

func (m *Member) keepPort() error {
	file, err := os.OpenFile(filepath.Join(m.cfg.Dir, portFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, m.cfg.Port)
	return errors.Join(err, file.Close())
}

// keptPort returns the port in Dir, or else a daemon's usual one.
func (m *Member) keptPort() (uint16, error) {
	path := filepath.Join(m.cfg.Dir, portFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return rendezvous.DefaultPort - 1, nil
	} else if err != nil {
		return 0, err
	}
	port, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%s holds no port; set Config.Port to the one that this host had", path)
	}
	return uint16(port), nil
}

func (m *Member) freePort() (port uint16, err error) {
	for range portTries {
		port = firstFreePort + hostPorts*rand.N[uint16](freePorts/hostPorts)
		if err = m.tryPorts(port); err == nil {
			return port, nil
		}
	}
	return 0, fmt.Errorf("cannot find free ports to host on (%w); set Config.Port", err)
}

func (m *Member) tryPorts(first uint16) error {
	for i := range uint16(hostPorts) {
		conn, err := m.cfg.network.Listen(first + i)
		if err != nil {
			return err
		}
		conn.Close()
	}
	listener, err := m.cfg.network.ListenTCP(fmt.Sprint(":", first+1))
	if err != nil {
		return err
	}
	return listener.Close()
}
