//go:build programs

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// The test binary stands in for pgtandem, and all that is installed stays in a temporary directory.
func TestToolPackagesServeQueries(t *testing.T) {
	dir := t.TempDir()
	shell := func(script string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "dir=" + dir, "binary=" + os.Args[0]}
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
		return string(output)
	}
	shell(`sh ../../deploy/package.sh "$binary" 1.2.3~rc1 "$dir"; cd "$dir"; dpkg-deb --raw-extract *.deb deb; tar -xzf *.tar.gz`)
	control := shell(`cat "$dir"/deb/DEBIAN/control "$dir"/deb/DEBIAN/conffiles`)
	for _, want := range []string{"Version: 1.2.3~rc1\n", "Depends: libc6 (>= 2.", "\n/etc/pgtandem/pgtandem.hcl\n"} {
		if !strings.Contains(control, want) {
			t.Errorf("the package lacks %q:\n%s", want, control)
		}
	}
	shell(`cd "$dir"/deb; md5sum --check DEBIAN/md5sums; ls DEBIAN/postinst usr/lib/systemd/system/pgtandem@.service
		cd usr/share/doc/pgtandem; ls README.md docs/operations.md deploy/haproxy.cfg deploy/grafana-dashboard.json deploy/prometheus-alerts.yml`)
	const install = `cd "$dir"; PREFIX=$dir/opt sh pgtandem-*/deploy/install.sh`
	shell(install + `; echo '# mine' >>opt/etc/pgtandem/pgtandem.hcl; ` + install)

	cluster, err := sandbox.Start(t.Context(), sandbox.Options{})
	testkit.Must(t, err)
	defer cluster.Close()
	overlay := writeFile(t, fmt.Sprintf(`
		front { listen = "127.0.0.1:0" }
		admin { listen = null }
		cluster "main" {
		  node "a" { address = %q }
		  connect_timeout = "30s"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		user "app" { password = %q }`, cluster.Nodes[0].Address(), sandbox.AppPassword))

	// root is where the paths in the unit start.
	for unit, root := range map[string]string{"deb/usr": filepath.Join(dir, "deb"), "opt": ""} {
		text := shell(`cat "$dir"/` + unit + `/lib/systemd/system/pgtandem.service`)
		m := regexp.MustCompile(`(?ms)^Environment="PGTANDEM_CONFIG=-config (\S+)"$.*^ExecStart=(\S+) run \$PGTANDEM_CONFIG$`).FindStringSubmatch(text)
		if m == nil {
			t.Fatalf("no command line in:\n%s", text)
		}
		spawn(t, root+m[2], "check", "-connect", "-config", root+m[1], "-config", overlay).await("^Nothing to fix")
		p := spawn(t, root+m[2], "run", "-config", root+m[1], "-config", overlay)
		address := p.await(`listening for clients" address=(\S+)`)[1]
		conn, err := pgconn.Connect(t.Context(), fmt.Sprintf("postgres://app:%s@%s/app?sslmode=disable", sandbox.AppPassword, address))
		testkit.Must(t, err)
		result := conn.ExecParams(t.Context(), "SELECT current_user", nil, nil, nil, nil).Read()
		if got := fmt.Sprintf("%s", result.Rows); result.Err != nil || got != "[[app]]" {
			t.Errorf("%s: got %s, %v", unit, got, result.Err)
		}
		_ = conn.Close(t.Context())
		p.stop(syscall.SIGTERM, "msg=stopped")
	}

	shell(install + " uninstall")
	if left := shell(`cd "$dir"/opt; find . -type f; tail -n 1 etc/pgtandem/pgtandem.hcl`); left != "./etc/pgtandem/pgtandem.hcl\n# mine\n" {
		t.Errorf("uninstall left:\n%s", left)
	}
}
