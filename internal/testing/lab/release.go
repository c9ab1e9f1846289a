//go:build linux

package lab

import (
	"os"
	"path/filepath"
)

// A Release is a version of tunneld, named by its commit.
type Release string

// Today is the version under test.
const Today Release = ""

// Releases are those that today's version must work with, the oldest first.
var Releases = []Release{"507bbd8"}

// Source returns a folder with the release's files. It skips the test if git
// cannot give them, as in a tarball or a shallow clone.
func (r Release) Source(t T) string {
	t.Helper()
	root, err := tool(".", "go", "list", "-m", "-f", "{{.Dir}}", "tunneld")
	check(t, err)
	if r == Today {
		return root
	}
	if _, err := tool(root, "git", "cat-file", "-e", string(r)+"^{commit}"); err != nil {
		t.Skipf("release %s is built from git history, which this copy lacks; use a full clone: %v", r, err)
	}
	return makeOnce(t, string(r), func(dir string) error {
		archive := dir + ".tar"
		if _, err := tool(root, "git", "archive", "--prefix", string(r)+"/", "-o", archive, string(r)); err != nil {
			return err
		}
		_, err := tool(scratch, "tar", "-x", "--no-same-owner", "-f", archive)
		return err
	})
}

func (r Release) binary(t T) string {
	t.Helper()
	if r == Today {
		return Binary(t)
	}
	return makeOnce(t, "tunneld-"+string(r), func(binary string) error {
		return compile(filepath.Join(scratch, string(r)), "./cmd/tunneld", binary)
	})
}

// Running makes the host's later tunneld commands those of a release, and
// returns the host.
func (h *Host) Running(r Release) *Host {
	h.lab.t.Helper()
	r.Source(h.lab.t)
	h.release = r
	return h
}

// BuildAgainst compiles the main package in dir as a module of its own, which can
// import only what the release exports. It returns the path of the binary.
func BuildAgainst(t T, r Release, dir string) string {
	t.Helper()
	source := r.Source(t)
	module, err := os.MkdirTemp(scratch, "")
	check(t, err)
	check(t, os.CopyFS(module, os.DirFS(dir)))
	for _, args := range [][]string{{"mod", "init", "example.com/program"}, {"work", "init", ".", source}} {
		_, err := tool(module, "go", args...)
		check(t, err)
	}
	binary := filepath.Join(module, "program")
	check(t, compile(module, ".", binary))
	return binary
}
