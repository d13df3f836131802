package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"pgtandem/bench/internal/relay"
	"pgtandem/bench/internal/rig"
)

// A contender is a way to reach the cluster: a chain of proxies, listed from
// the servers towards the clients.
type contender struct {
	name, title string
	chain       []proxy
	unpooled    bool // it takes a server connection for each client
	// binary is set if the contender takes part only when a flag names its program.
	binary func(*options) string
}

// The contenders' names.
const (
	direct      = "direct"
	directBest  = "direct-best"
	pgbouncer   = "pgbouncer"
	twoBouncers = "pgbouncer-x2"
	pgpool      = "pgpool"
	stack       = "stack"
	doorman     = "pg-doorman"
	pgdog       = "pgdog"
	unbatched   = "pgtandem-unbatched"
	global      = "pgtandem-global"
	baseline    = "baseline" // another build of pgtandem
	subject     = "pgtandem" // the one that the others are compared with
)

var contenders = []contender{
	{name: direct, title: "direct", unpooled: true},
	{name: directBest, title: "direct at its best"},
	{name: pgbouncer, title: "PgBouncer", chain: []proxy{pgbouncers(1)}},
	{name: twoBouncers, title: "two PgBouncers", chain: []proxy{pgbouncers(2)}},
	{name: pgpool, title: "Pgpool-II", chain: []proxy{{pgpool, startPgpool, pgpoolVersion}}, unpooled: true},
	{name: stack, title: "the stack", chain: []proxy{{pgpool, startPgpoolBehindPooler, pgpoolVersion}, pgbouncers(1)}},
	{name: doorman, title: "pg_doorman", chain: []proxy{{doorman, startDoorman, doormanVersion}}, binary: func(o *options) string { return o.doorman }},
	{name: pgdog, title: "PgDog", chain: []proxy{{pgdog, startPgDog, pgdogVersion}}, binary: func(o *options) string { return o.pgdog }},
	{name: unbatched, title: "pgtandem without batching", chain: []proxy{pgtandem("router { max_batch = 1 }")}},
	{name: global, title: "pgtandem with global consistency", chain: []proxy{pgtandem(`database "app" { consistency = "global" }`)}},
	{name: baseline, title: "the baseline", chain: []proxy{pgtandemBuild(baseline, "", baselineBinary)}, binary: baselineBinary},
	{name: subject, title: "pgtandem", chain: []proxy{pgtandem("")}},
}

func baselineBinary(o *options) string { return o.baseline }

func titleOf(name string) string {
	if i := slices.IndexFunc(contenders, func(c contender) bool { return c.name == name }); i >= 0 {
		return contenders[i].title
	}
	return name
}

func (c contender) uses(program string) bool {
	return slices.ContainsFunc(c.chain, func(p proxy) bool { return p.program == program })
}

// keepsSettings says whether clients may have settings of their own. The peers'
// clients are spared them.
func (c contender) keepsSettings() bool { return c.chain == nil || c.uses(subject) || c.uses(baseline) }

type proxy struct {
	program string
	// start adds the proxy to a deployment that is to serve a workload.
	start func(ctx context.Context, d *deployment, w workload) error
	// version also proves that the program is there.
	version func(ctx context.Context, o *options) (string, error)
}

func pgbouncers(processes int) proxy {
	start := func(ctx context.Context, d *deployment, w workload) error {
		return startPgBouncers(ctx, d, w, processes)
	}
	return proxy{pgbouncer, start, pgbouncerVersion}
}

// pgtandem runs with default settings, but for those given.
func pgtandem(settings string) proxy {
	return pgtandemBuild(subject, settings, func(o *options) string { return o.pgtandem })
}

func pgtandemBuild(program, settings string, binary func(*options) string) proxy {
	start := func(ctx context.Context, d *deployment, w workload) error {
		front, variant := d.path("front.hcl"), d.path("variant.hcl")
		if err := errors.Join(os.WriteFile(front, d.pgtandemConfig(w), 0o600), os.WriteFile(variant, []byte(settings+"\n"), 0o600)); err != nil {
			return err
		}
		daemon, err := rig.Appliance{
			Binary: binary(d.options), PoolSize: d.poolSize, Configs: slices.Concat([]string{front}, d.configs, []string{variant}),
			LogFile: d.path("pgtandem.log"), Port: d.ports.pgtandem, AdminPort: d.ports.admin,
		}.Start(ctx, d.cluster)
		if err != nil {
			return err
		}
		d.add(daemon, "127.0.0.1")
		d.adminPort = d.ports.admin
		return nil
	}
	return proxy{program, start, func(ctx context.Context, o *options) (string, error) { return version(ctx, binary(o), "version") }}
}

// pgtandemConfig returns what a workload changes in the appliance's configuration.
func (d *deployment) pgtandemConfig(w workload) []byte {
	front := fmt.Sprintf("auth = %q\nmax_clients = %d\n", w.method(), max(10000, w.clients+spareConnections))
	if w.tls {
		front += fmt.Sprintf("tls {\nmode = \"require\"\ncert_file = %q\nkey_file = %q\n}\n", d.cluster.CertFile, d.cluster.KeyFile)
	}
	// By default it would use TLS whenever the servers offer it.
	cluster := fmt.Sprintf("tls { mode = %q }\n", w.sslMode())
	for i, node := range d.cluster.Nodes {
		cluster += fmt.Sprintf("node %q { address = \"127.0.0.1:%d\" }\n", node.Name, d.nodePorts[i])
	}
	databases := ""
	if w.nodeLimit > 0 {
		cluster += fmt.Sprintf("max_connections = %d\n", w.nodeLimit)
		databases = "database \"*\" { cluster = \"main\" }\n"
	}
	return fmt.Appendf(nil, "front {\n%s}\ncluster \"main\" {\n%s}\n%s", front, cluster, databases)
}

// A deployment is a contender's processes, started anew for each run so that
// nothing of one contender is left to slow the next.
type deployment struct {
	*localSite
	daemons   []*rig.Daemon
	relay     *relay.Relay // nil unless the workload needs one
	nodePorts []int        // where it reaches the cluster's nodes
	// Where the next proxy of the chain connects. Clients use the port over TCP.
	host      string
	port      int
	adminPort int // pgtandem's, or 0
}

func (d *deployment) add(daemon *rig.Daemon, host string) {
	d.daemons, d.host, d.port = append(d.daemons, daemon), host, daemon.Port
}

func (d *deployment) groups() []int {
	var groups []int
	for _, daemon := range d.daemons {
		groups = append(groups, daemon.Group())
	}
	return groups
}

// crashes reports the processes that have ended by themselves.
func (d *deployment) crashes() error {
	var errs []error
	for _, daemon := range d.daemons {
		errs = append(errs, daemon.Err())
	}
	return errors.Join(errs...)
}

// catalogFailure reports a look-up that failed, after which pgtandem works in
// another way than the one that is to be measured.
func (d *deployment) catalogFailure(w workload) error {
	if d.adminPort == 0 || w.nodeLimit > 0 { // at a full node, a look-up may give up waiting
		return nil
	}
	log, err := os.ReadFile(d.path("pgtandem.log"))
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, "cannot read the catalog") {
			return errors.New("pgtandem logged: " + strings.TrimSpace(line))
		}
	}
	return err
}

func (d *deployment) stop() {
	for _, daemon := range slices.Backward(d.daemons) {
		daemon.Stop()
	}
	if d.relay != nil {
		d.relay.Close()
	}
}

func (d *deployment) path(name string) string {
	return filepath.Join(d.cluster.Dir, name)
}

// version returns the first line that a program prints when asked for it.
func version(ctx context.Context, program, arg string) (string, error) {
	output, err := exec.CommandContext(ctx, program, arg).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, arg, err)
	}
	line, _, _ := strings.Cut(string(output), "\n")
	return line, nil
}

// locate makes a program's path absolute. It also looks in /usr/sbin, which an
// ordinary user's PATH lacks. A program that is nowhere fails when it is run.
func locate(program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		path = filepath.Join("/usr/sbin", program)
	}
	if _, err := os.Stat(path); err != nil {
		return program
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}
