package fleet

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// install returns a directory like /etc/pgtandem, with the cluster's secrets.
func install(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"base.hcl", "dev.hcl", "staging.hcl", "prod.hcl"} {
		write(t, dir, name, testkit.ReadFile(t, filepath.Join(deployDir, name)))
	}
	write(t, dir, "tls/ca.crt", testkit.ReadFile(t, cluster.CAFile))
	write(t, dir, "tls/server.crt", testkit.ReadFile(t, cluster.CertFile))
	write(t, dir, "tls/server.key", testkit.ReadFile(t, cluster.KeyFile))
	write(t, dir, "secrets/app", sandbox.AppPassword+"\n")
	write(t, dir, "secrets/monitor", monitorPassword+"\n")
	write(t, dir, "secrets/operator", "operator-secret\n")
	return dir
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	testkit.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
}

// This only loads, as "pgtandem check" does, so the example addresses are never contacted.
func TestEnvironmentsLoadOverBase(t *testing.T) {
	t.Parallel()
	stop := regexp.MustCompile(`(?m)^TimeoutStopSec=(\d+)$`).FindStringSubmatch(testkit.ReadFile(t, filepath.Join(deployDir, "pgtandem.service")))
	if stop == nil {
		t.Fatal("the unit has no TimeoutStopSec")
	}
	stopTimeout, err := time.ParseDuration(stop[1] + "s")
	testkit.Must(t, err)

	for name, nodes := range map[string]int{"dev": 1, "staging": 2, "prod": 3} {
		t.Run(name, func(t *testing.T) {
			dir, inFleet := install(t), name != "dev"
			if !inFleet {
				testkit.Must(t, errors.Join(os.RemoveAll(filepath.Join(dir, "secrets")), os.RemoveAll(filepath.Join(dir, "tls"))))
			}
			config, err := conf.Load(filepath.Join(dir, "base.hcl"), filepath.Join(dir, name+".hcl"))
			testkit.Must(t, err)
			front := config.Front
			testkit.MustEqual(t, "nodes", len(config.Clusters["main"].Nodes), nodes)
			testkit.MustEqual(t, "has peers", len(front.Peers) > 0, inFleet)
			testkit.MustEqual(t, "takes PROXY headers", len(front.ProxyProtocolFrom) > 0, inFleet)
			testkit.MustEqual(t, "outwaits two of HAProxy's checks", front.DrainDelay > 2*time.Second, inFleet)
			testkit.MustEqual(t, "drains before systemd kills it", front.DrainDelay+front.DrainTimeout < stopTimeout, true)
		})
	}
}

func TestHAProxyAcceptsTheDefaultsWithoutWarning(t *testing.T) {
	t.Parallel()
	// -c only parses, and -dW fails on a warning. The user exists only where a package made it.
	cmd := exec.CommandContext(bounded(t), testkit.HAProxyPath(t), "-c", "-dW", "-f", filepath.Join(deployDir, "haproxy.cfg"))
	cmd.Env = []string{"LB_USER="}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
