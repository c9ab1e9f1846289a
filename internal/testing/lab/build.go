//go:build linux

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
)

var made sync.Map // name to func() error

// makeOnce calls create once for the whole program, to make a file or a folder
// of that name, and returns its path.
func makeOnce(t T, name string, create func(path string) error) string {
	t.Helper()
	path := filepath.Join(scratch, name)
	once, _ := made.LoadOrStore(name, sync.OnceValue(func() error { return create(path) }))
	check(t, once.(func() error)())
	return path
}

// tool runs a build tool in dir, outside any lab, and returns what it printed.
func tool(dir, name string, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "CGO_ENABLED=0"), &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return strings.TrimSpace(string(out)), nil
}

func compile(dir, pkg, binary string) error {
	_, err := tool(dir, "go", "build", "-buildvcs=false", "-o", binary, pkg)
	return err
}

// Build compiles a main package once for the whole program, and returns the path
// of the binary.
func Build(t T, pkg string) string {
	t.Helper()
	return makeOnce(t, path.Base(pkg), func(binary string) error { return compile(".", pkg, binary) })
}
