//go:build drivers

// Package drivers runs real work through client libraries and tools, with
// their default settings. Run it with make test-drivers, which installs them.
package drivers

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgtandem/cmd/internal/appliance"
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

const config = `
front { listen = "127.0.0.1:0" }
admin { listen = "127.0.0.1:0" }
cluster "main" {
  %s
  monitor { user = "postgres" }
}
database "*" {
  cluster   = "main"
  pool_size = %d
}
user "app" { password = %q }
`

// A proxy is an appliance in this process, with an empty database for one test.
type proxy struct {
	*appliance.Appliance
	t        *testing.T
	ctx      context.Context
	database string
}

func start(t *testing.T) *proxy {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &proxy{t: t, ctx: ctx}
	p.database = p.createDatabase("work")

	var nodes strings.Builder
	for _, n := range cluster.Nodes {
		fmt.Fprintf(&nodes, "node %q { address = %q }\n", n.Name, n.Address())
	}
	path := filepath.Join(t.TempDir(), "pgtandem.hcl")
	must(t, os.WriteFile(path, fmt.Appendf(nil, config, &nodes, poolSize, sandbox.AppPassword), 0o600))
	cfg, err := conf.Load(path)
	must(t, err)
	p.Appliance, err = appliance.Start(ctx, appliance.Options{Config: cfg, Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	must(t, err)
	t.Cleanup(p.Close)
	for p.Ready() != nil || p.metric("pgtandem_node_readable") < len(cluster.Nodes)-1 {
		must(t, ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
	return p
}

// createDatabase makes an empty database on every node and returns its name.
func (p *proxy) createDatabase(purpose string) string {
	p.t.Helper()
	name := strings.ToLower(p.t.Name()) + "_" + purpose
	must(p.t, cluster.Nodes[0].Exec(p.ctx, "postgres", "CREATE DATABASE "+name+" OWNER app"))
	must(p.t, cluster.CatchUp(p.ctx))
	return name
}

func (p *proxy) url(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", sandbox.AppUser, sandbox.AppPassword, p.Addrs()[0], database)
}

// run runs a program whose environment, in libpq's variables, names the proxy.
// The error holds its output.
func (p *proxy) run(program string, args ...string) error {
	host, port, err := net.SplitHostPort(p.Addrs()[0].String())
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(p.ctx, program, args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "PG") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "PGHOST="+host, "PGPORT="+port, "PGDATABASE="+p.database,
		"PGUSER="+sandbox.AppUser, "PGPASSWORD="+sandbox.AppPassword, fmt.Sprint("CLIENTS=", clients))
	cmd.WaitDelay = time.Second
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %q: %w\n%s", filepath.Base(program), args, err, out)
	}
	return nil
}

// checkRoutine checks that the work so far pinned nobody and used the replicas.
func (p *proxy) checkRoutine() {
	p.t.Helper()
	p.checkUnpinned()
	reads := p.metric(`pgtandem_routes_total{target="replica"`)
	p.t.Logf("%d of %d requests went to replicas", reads, p.metric("pgtandem_routes_total"))
	if reads == 0 {
		p.t.Errorf("no read went to a replica:\n%s", strings.Join(p.series("pgtandem_routes_total"), ""))
	}
}

func (p *proxy) checkUnpinned() {
	p.t.Helper()
	if p.metric("pgtandem_pins_total") != 0 {
		p.t.Errorf("routine work pinned clients:\n%s", strings.Join(p.series("pgtandem_pins_total"), ""))
	}
}

// series returns the lines of /metrics that begin with prefix. There must be some.
func (p *proxy) series(prefix string) (lines []string) {
	p.t.Helper()
	response, err := http.Get("http://" + p.AdminAddr().String() + "/metrics")
	must(p.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(p.t, err)
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, prefix) {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		p.t.Fatalf("no metric begins with %s", prefix)
	}
	return lines
}

// metric sums the series that begin with prefix.
func (p *proxy) metric(prefix string) (sum int) {
	p.t.Helper()
	for _, line := range p.series(prefix) {
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		must(p.t, err)
		sum += int(value)
	}
	return sum
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
