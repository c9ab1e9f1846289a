package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
)

func TestFlagValuesAreBounded(t *testing.T) {
	_, err := parseDuration("36501d")
	assert.Error(t, err)
	_, err = parseInstance(strings.Repeat("n", 12))
	assert.Error(t, err)
}

func TestAnOversizedBackupIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "backup")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, api.MaxBackup+1))
	_, _, err := readBackup(t.Context(), path, nil)
	assert.ErrorContains(t, err, "more than 64 MiB")
}

func FuzzFlagValues(f *testing.F) {
	for _, text := range []string{"6107", "65536", "10.1.2.3/16", "work-2"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if port, err := parsePort(text); err == nil {
			assert.NotZero(t, port)
		}
		if prefix, err := parseRange(text); err == nil {
			assert.True(t, prefix.Addr().Is4() && prefix == prefix.Masked())
		}
		if name, err := parseInstance(text); err == nil {
			assert.True(t, filepath.IsLocal(name.service()) && len(name) <= 11)
		}
	})
}

func TestEveryLimitNamesATestThatExists(t *testing.T) {
	module, sources := os.DirFS("../.."), map[string]string{} // by the name of the folder
	for _, pattern := range []string{"*/*_test.go", "*/*/*_test.go", "*/*/*/*_test.go", "*/*/*/*/*_test.go"} {
		files, err := fs.Glob(module, pattern)
		require.NoError(t, err)
		for _, file := range files {
			source, err := fs.ReadFile(module, file)
			require.NoError(t, err)
			sources[filepath.Base(filepath.Dir(file))] += string(source)
		}
	}
	page, err := fs.ReadFile(module, "docs/limits.md")
	require.NoError(t, err)
	named := regexp.MustCompile("`(\\w+)\\.(Test\\w+)`")
	for _, row := range regexp.MustCompile(`(?m)^\|.*`).FindAllString(string(page), -1)[2:] {
		assert.Regexp(t, named, row)
	}
	for _, name := range named.FindAllStringSubmatch(string(page), -1) {
		exists := strings.Contains(sources[name[1]], "func "+name[2]+"(")
		assert.True(t, exists, "there is no %s", name[0])
	}
}
