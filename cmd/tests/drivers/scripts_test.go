//go:build drivers

package drivers

import (
	"os"
	"path/filepath"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

// interpreter returns the command line that runs a file of testdata with the
// libraries that the Makefile has installed.
func interpreter(t *testing.T, file string, args ...string) []string {
	t.Helper()
	root := os.Getenv("DRIVERS")
	if root == "" {
		t.Fatal("DRIVERS is not set: run make test-drivers")
	}
	var line []string
	switch filepath.Ext(file) {
	case ".py":
		// -E and -s keep out the caller's settings, such as one that turns off assert.
		line = []string{filepath.Join(root, "python/bin/python"), "-E", "-s", "-B"}
	case ".java":
		line = []string{"java", "-cp", filepath.Join(root, "java/*")}
	case ".js":
		t.Setenv("NODE_PATH", filepath.Join(root, "node/node_modules"))
		line = []string{"node"}
	}
	return append(append(line, filepath.Join("testdata", file)), args...)
}

// script runs a client program, which checks its own results.
func script(t *testing.T, file string) {
	t.Helper()
	line := interpreter(t, file)
	p := start(t)
	testkit.Must(t, p.run(line[0], line[1:]...))
	p.checkRoutine()
}

func TestPsycopg(t *testing.T)      { script(t, "psycopg_client.py") }
func TestAsyncpg(t *testing.T)      { script(t, "asyncpg_client.py") }
func TestDjango(t *testing.T)       { script(t, "django_client.py") }
func TestJDBC(t *testing.T)         { script(t, "JdbcClient.java") }
func TestNodePostgres(t *testing.T) { script(t, "node_client.js") }
