//go:build drivers

package drivers

import (
	"os"
	"path/filepath"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

// installed returns a path that the Makefile passes in a variable.
func installed(t *testing.T, variable string, elements ...string) string {
	t.Helper()
	root := os.Getenv(variable)
	if root == "" {
		t.Fatalf("%s is not set: run make test-drivers", variable)
	}
	return filepath.Join(root, filepath.Join(elements...))
}

// script runs a client program, which checks its own results.
func script(t *testing.T, program string, args ...string) {
	t.Helper()
	p := start(t)
	testkit.Must(t, p.run(program, args...))
	p.checkRoutine()
}

func python(t *testing.T, file string) {
	t.Helper()
	// -I keeps out the caller's settings, such as one that turns off assert.
	script(t, installed(t, "DRIVERS", "python/bin/python"), "-I", "-B", filepath.Join("testdata", file))
}

func TestPsycopg(t *testing.T) { python(t, "psycopg_client.py") }
func TestAsyncpg(t *testing.T) { python(t, "asyncpg_client.py") }
func TestDjango(t *testing.T)  { python(t, "django_client.py") }

func TestJDBC(t *testing.T) {
	script(t, "java", "-cp", installed(t, "PGJDBC"), "testdata/JdbcClient.java")
}

func TestNodePostgres(t *testing.T) {
	t.Setenv("NODE_PATH", installed(t, "DRIVERS", "node/node_modules"))
	script(t, "node", "testdata/node_client.js")
}
