package sandbox

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const installHint = "install PostgreSQL 12 or later (Debian and Ubuntu: apt-get install postgresql; " +
	"Fedora: dnf install postgresql-server postgresql-contrib; macOS: brew install postgresql), " +
	"or set PG_BINDIR to the directory that holds initdb"

// Bin returns the absolute path of one of PostgreSQL's programs, such as psql.
// If PG_BINDIR is set it looks only there. Otherwise it tries the newest server
// under /usr/lib/postgresql, the directory that pg_config names, and PATH.
func Bin(name string) (string, error) {
	if dir := os.Getenv("PG_BINDIR"); dir != "" {
		path, err := filepath.Abs(filepath.Join(dir, name))
		if err != nil || !executable(path) {
			return "", fmt.Errorf("%s is not in PG_BINDIR (%s): %s", name, dir, installHint)
		}
		return path, nil
	}
	for _, find := range []func() string{debianBinDir, configuredBinDir} {
		if dir := find(); dir != "" && executable(filepath.Join(dir, name)) {
			return filepath.Join(dir, name), nil
		}
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return "", fmt.Errorf("%s not found: %s", name, installHint)
}

// debianBinDir ignores versions of which only the client is installed.
func debianBinDir() string {
	const root = "/usr/lib/postgresql"
	entries, _ := os.ReadDir(root) // absent on other systems
	newest, found := 0, ""
	for _, entry := range entries {
		dir := filepath.Join(root, entry.Name(), "bin")
		if version, err := strconv.Atoi(entry.Name()); err == nil && version > newest && executable(filepath.Join(dir, "initdb")) {
			newest, found = version, dir
		}
	}
	return found
}

func configuredBinDir() string {
	output, err := exec.CommandContext(context.Background(), "pg_config", "--bindir").Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(output))
}

func executable(path string) bool {
	_, err := exec.LookPath(path)
	return err == nil
}
