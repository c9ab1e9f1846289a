package main

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/renameio/v2/maybe"
	"github.com/spf13/pflag"

	"tunneld/internal/daemon"
	"tunneld/internal/machine/underlay"
)

// An instance names one of a machine's daemons, each of which is in a session of
// its own. The main daemon's name is empty.
type instance string

// Each named instance has a block of ports: one for peers, and then two for the
// rendezvous that it may host.
const (
	firstInstancePort = 6200
	portsPerInstance  = 3
	maxInstances      = 100
	portFileName      = "port"
)

// instanceName is as long as fits in an interface's name.
var instanceName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,10}$`)

func parseInstance(text string) (instance, error) {
	if !instanceName.MatchString(text) {
		return "", errors.New("want 1 to 11 lower-case letters, digits and inner dashes")
	}
	return instance(text), nil
}

// service is the name of the instance's systemd unit, and of its folders.
func (i instance) service() string {
	if i == "" {
		return "tunneld"
	}
	return "tunneld@" + string(i)
}

func (i instance) socket() string   { return "/run/" + i.service() + "/tunneld.sock" }
func (i instance) stateDir() string { return "/var/lib/" + i.service() }

// locate fills in the paths that no flag gave. Like any flag, --instance goes
// before the environment.
func (a *app) locate() {
	if a.instance == "" {
		a.socket = cmp.Or(a.socket, a.getenv("TUNNELD_SOCKET"))
		a.stateDir = cmp.Or(a.stateDir, a.getenv("TUNNELD_STATE_DIR"))
	}
	a.socket = cmp.Or(a.socket, a.instance.socket())
	a.stateDir = cmp.Or(a.stateDir, a.instance.stateDir())
	a.locateOwn()
}

// configure gives a named instance the interface and ports that flags left open.
func (i instance) configure(config *daemon.Config, flags *pflag.FlagSet) (err error) {
	if i == "" {
		return nil
	}
	if !flags.Changed("interface") {
		config.Interface = "tun-" + string(i)
	}
	if !flags.Changed("port") {
		if config.Port, err = i.port(config.StateDir, portIsFree); err != nil {
			return err
		}
	}
	if config.Port > math.MaxUint16-(portsPerInstance-1) {
		return fmt.Errorf("an instance also needs the two ports after %d; choose a lower --port", config.Port)
	}
	config.ServerPort = config.Port + 1
	return nil
}

// port returns the first port of the instance's block. It is chosen once and
// kept, because invites and firewalls name it.
func (i instance) port(stateDir string, isFree func(uint16) bool) (uint16, error) {
	path := filepath.Join(stateDir, portFileName)
	port, err := readPort(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return port, err
	}
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return 0, err
	}
	// Instances that are down or stopped hold their ports only on disk.
	kept := make(map[uint16]bool)
	siblings, _ := filepath.Glob(filepath.Join(stateDir, "..", instance("*").service(), portFileName))
	for _, sibling := range siblings {
		if port, err := readPort(sibling); err == nil {
			kept[port] = true
		}
	}
	// Starting from the name keeps apart instances that choose at the same moment.
	start := crc32.ChecksumIEEE([]byte(i)) % maxInstances
	for n := range uint32(maxInstances) {
		port := uint16(firstInstancePort + (start+n)%maxInstances*portsPerInstance)
		if !kept[port] && isFree(port) && isFree(port+1) && isFree(port+2) {
			return port, maybe.WriteFile(path, fmt.Appendln(nil, port), 0o600)
		}
	}
	return 0, errors.New("every port set aside for instances is taken; give this one a --port")
}

func readPort(path string) (uint16, error) {
	text, err := readTextFile(path)
	if err != nil {
		return 0, err
	}
	port, err := parsePort(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, fmt.Errorf("%s holds no port (%w); correct it, or remove it to have another chosen", path, err)
	}
	return port, nil
}

// portIsFree reports whether nobody holds port. A failure that another port would
// not cure is left for `up` to meet, which names its cause.
func portIsFree(port uint16) bool {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
	if err != nil {
		return !underlay.PortIsTaken(err)
	}
	conn.Close()
	return true
}
