//go:build drivers

// Package drivers runs real work through client libraries and tools, with
// their default settings. Run it with make test-drivers, which installs them.
package drivers

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

const (
	poolSize = 4
	// clients is how many connections each driver uses at once.
	clients = 3 * poolSize
	// patience bounds one driver's work. Only a failing test uses it up.
	patience = 2 * time.Minute
)

var cluster *sandbox.Cluster

func TestMain(m *testing.M) {
	var err error
	if cluster, err = sandbox.Start(context.Background(), sandbox.Options{Replicas: 2}); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := cluster.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// defaults has only what a configuration cannot do without.
const defaults = `
front { listen = "127.0.0.1:0" }
admin { listen = "127.0.0.1:0" }
cluster "main" {
  %s
  monitor { user = "postgres" }
}
database "*" { cluster = "main" }
user "app" { password = %q }
`

// smallPool makes clients share server connections.
const smallPool = `
cluster "main" {
  connect_timeout = "30s"
  max_lag         = "0"
  monitor { timeout = "30s" }
}
database "*" { pool_size = %d }
`

// A proxy is an appliance in this process, with an empty database for one test.
type proxy struct {
	*appliance.Appliance
	t        *testing.T
	ctx      context.Context
	cluster  *sandbox.Cluster
	database string
}

func start(t *testing.T) *proxy {
	t.Helper()
	return startOn(t, cluster, fmt.Sprintf(smallPool, poolSize))
}

// startOn starts a proxy whose settings are the defaults, but for the overrides.
func startOn(t *testing.T, cluster *sandbox.Cluster, overrides string) *proxy {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &proxy{t: t, ctx: ctx, cluster: cluster}
	p.database = p.createDatabase("work")

	var nodes strings.Builder
	for _, n := range cluster.Nodes {
		fmt.Fprintf(&nodes, "node %q { address = %q }\n", n.Name, n.Address())
	}
	base, extra := filepath.Join(t.TempDir(), "base.hcl"), filepath.Join(t.TempDir(), "overrides.hcl")
	testkit.Must(t, os.WriteFile(base, fmt.Appendf(nil, defaults, &nodes, sandbox.AppPassword), 0o600))
	testkit.Must(t, os.WriteFile(extra, []byte(overrides), 0o600))
	cfg, err := conf.Load(base, extra)
	testkit.Must(t, err)
	p.Appliance, err = appliance.Start(ctx, appliance.Options{Config: cfg, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	testkit.Must(t, err)
	t.Cleanup(p.Close)
	testkit.Eventually(t, p.Ready)
	testkit.Eventually(t, func() error {
		return testkit.Equal("readable replicas", testkit.Sum(t, p.metrics(), "pgtandem_node_readable") >= len(cluster.Nodes)-1, true)
	})
	return p
}

// createDatabase makes an empty database on every node and returns its name.
func (p *proxy) createDatabase(purpose string) string {
	p.t.Helper()
	name := strings.ToLower(p.t.Name()) + "_" + purpose
	testkit.Must(p.t, p.cluster.Nodes[0].Exec(p.ctx, "postgres", "CREATE DATABASE "+name+" OWNER app"))
	testkit.Must(p.t, p.cluster.CatchUp(p.ctx))
	return name
}

func (p *proxy) url(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", sandbox.AppUser, sandbox.AppPassword, p.Addrs()[0], database)
}

// command prepares a program whose environment, in libpq's variables, names
// the test's database at an address on loopback.
func (p *proxy) command(address, program string, args ...string) *exec.Cmd {
	host, port, _ := strings.Cut(address, ":")
	cmd := exec.CommandContext(p.ctx, program, args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "PG") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "PGHOST="+host, "PGPORT="+port, "PGDATABASE="+p.database,
		"PGUSER="+sandbox.AppUser, "PGPASSWORD="+sandbox.AppPassword, fmt.Sprint("CLIENTS=", clients))
	cmd.WaitDelay = time.Second
	return cmd
}

// run runs a program against the proxy. The error holds its output.
func (p *proxy) run(program string, args ...string) error {
	if out, err := p.command(p.Addrs()[0].String(), program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w\n%s", filepath.Base(program), args, err, out)
	}
	return nil
}

// checkRoutine checks that the work so far pinned nobody and used the replicas.
func (p *proxy) checkRoutine() {
	p.t.Helper()
	p.checkUnpinned()
	const routes = "pgtandem_routes_total"
	text := p.metrics()
	reads := testkit.Sum(p.t, text, routes, `target="replica"`)
	p.t.Logf("%d of %d requests went to replicas", reads, testkit.Sum(p.t, text, routes))
	if reads == 0 {
		p.t.Errorf("no read went to a replica:\n%s", strings.Join(testkit.Series(text, routes), "\n"))
	}
}

func (p *proxy) checkUnpinned() {
	p.t.Helper()
	const pins = "pgtandem_pins_total"
	if text := p.metrics(); testkit.Sum(p.t, text, pins) != 0 {
		p.t.Errorf("routine work pinned clients:\n%s", strings.Join(testkit.Series(text, pins), "\n"))
	}
}

func (p *proxy) metrics() string {
	p.t.Helper()
	return testkit.Get(p.t, "http://"+p.AdminAddr().String()+"/metrics").Body
}
