package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// writeConfig writes a valid file whose only node is down.
func writeConfig(t *testing.T, listen, more string) string {
	t.Helper()
	port, err := sandbox.FreePort()
	testkit.Must(t, err)
	return writeFile(t, fmt.Sprintf(`
		front { listen = %q }
		cluster "main" {
		  node "a" { address = "127.0.0.1:%d" }
		  monitor { user = "postgres" }
		}
		database "app" { cluster = "main" }
		user "app" { password = "hunter2" }
		%s`, listen, port, more))
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pgtandem.hcl")
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestCommandLine(t *testing.T) {
	t.Setenv("PG_BINDIR", t.TempDir()) // a machine without PostgreSQL
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	defer taken.Close()
	good := writeConfig(t, taken.Addr().String(), "")
	more := writeFile(t, `user "b" { password = "x" }`)
	bad := writeFile(t, "\nfront { max_client = 1 }")

	for _, c := range []struct {
		args []string
		code int
		want string // on standard output for success, else on standard error
	}{
		{nil, 2, "Commands:"},
		{[]string{"help"}, 0, "Commands:"},
		{[]string{"--help"}, 0, "Commands:"},
		{[]string{"help", "run"}, 0, "Usage: pgtandem run [-config FILE ...]"},
		{[]string{"check", "-h"}, 0, "Usage: pgtandem check"},
		{[]string{"demo", "--help"}, 0, "-admin-port PORT"},
		{[]string{"help", "version"}, 0, "Usage: pgtandem version\n"},
		{[]string{"help", "serve"}, 2, `unknown command "serve"`},
		{[]string{"serve"}, 2, `unknown command "serve"`},
		{[]string{"version"}, 0, "pgtandem devel (go"},
		{[]string{"--version"}, 0, "pgtandem devel (go"},
		{[]string{"version", "x"}, 2, `unexpected argument "x"`},
		{[]string{"help", "explain"}, 0, "(default /etc/pgtandem/pgtandem.hcl)"},
		{[]string{"run", "-conf", good}, 2, "not defined: -conf"},
		{[]string{"check", good}, 2, "put -config before each file"},
		{[]string{"check", "-config", good}, 0, "valid: 1 cluster, 1 node, 1 database, 1 user;"},
		{[]string{"check", "-config", good, "--config=" + more}, 0, "2 users"},
		{[]string{"check", "-config", good, "-config", bad}, 1, bad + ":2:9: front: unknown key"},
		{[]string{"run", "-config", good, "-config", bad}, 1, bad + ":2:9: front: unknown key"},
		{[]string{"run", "-config", good + ".absent"}, 1, "no such file"},
		{[]string{"run", "-config", good}, 1, "address already in use"},
		{[]string{"demo", "-port", "65536"}, 2, "0 to 65535"},
		{[]string{"demo", "-port", "0", "-admin-port", "0"}, 1, "apt-get install postgresql"},
	} {
		var stdout, stderr strings.Builder
		code := dispatch(t.Context(), c.args, &stdout, &stderr)
		got := stderr.String()
		if c.code == 0 {
			got = stdout.String()
		}
		if code != c.code || !strings.Contains(got, c.want) || code == 0 && stderr.Len() > 0 {
			t.Errorf("pgtandem %q: exit %d\nstdout: %s\nstderr: %s\nwant exit %d and %q", c.args, code, &stdout, &stderr, c.code, c.want)
		}
	}
}
