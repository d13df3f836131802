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
	"syscall"

	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

// A contender is a way to reach the cluster: a chain of proxies, listed from
// the servers towards the clients.
type contender struct {
	name  string
	chain []proxy
}

// subject is the contender that the others are compared with.
const subject = "pgtandem"

var contenders = []contender{
	{"direct", nil},
	{"pgbouncer", []proxy{pgbouncer}},
	{"pgpool", []proxy{pgpool}},
	{"stack", []proxy{pgpoolBehindPooler, pgbouncer}},
	{subject, []proxy{pgtandem}},
}

type proxy struct {
	// start adds the proxy to a deployment that is to serve so many clients.
	start func(ctx context.Context, d *deployment, clients int) error
	// version also proves that the program is there.
	version func(ctx context.Context, o *options) (string, error)
}

var (
	pgbouncer          = proxy{startPgBouncer, pgbouncerVersion}
	pgpool             = proxy{startPgpool, pgpoolVersion}
	pgpoolBehindPooler = proxy{startPgpoolBehindPooler, pgpoolVersion}
	pgtandem           = proxy{startPgtandem, pgtandemVersion}
)

// A deployment is a contender's processes, started anew for each run so that
// nothing of one contender is left to slow the next.
type deployment struct {
	*bench
	daemons []*rig.Daemon
	// Where the next proxy of the chain connects. Clients use the port over TCP.
	host string
	port int
}

func (b *bench) deploy(ctx context.Context, c contender, clients int) (*deployment, error) {
	d := &deployment{bench: b, host: "127.0.0.1", port: b.primary().Port}
	for _, p := range c.chain {
		if err := p.start(ctx, d, clients); err != nil {
			d.stop()
			return nil, err
		}
	}
	return d, nil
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

func (d *deployment) stop() {
	for _, daemon := range slices.Backward(d.daemons) {
		daemon.Stop()
	}
}

func (d *deployment) path(name string) string {
	return filepath.Join(d.cluster.Dir, name)
}

func pgtandemVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.pgtandem, "version")
}

func startPgtandem(ctx context.Context, d *deployment, _ int) error {
	appliance := rig.Appliance{Binary: d.pgtandem, PoolSize: d.poolSize, Configs: d.configs, LogFile: d.path("pgtandem.log")}
	daemon, err := appliance.Start(ctx, d.cluster)
	if err != nil {
		return err
	}
	d.add(daemon, "127.0.0.1")
	return nil
}

const pgbouncerConfig = `[databases]
app = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
listen_backlog = 4096
unix_socket_dir =
auth_type = trust
auth_file = %s
pool_mode = transaction
default_pool_size = %d
max_client_conn = %d
server_tls_sslmode = disable
log_connections = 0
log_disconnections = 0
log_stats = 0
`

func pgbouncerVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.pgbouncer, "--version")
}

func startPgBouncer(ctx context.Context, d *deployment, clients int) error {
	port, err := sandbox.FreePort()
	if err != nil {
		return err
	}
	release, err := pgbouncerVersion(ctx, d.options)
	if err != nil {
		return err
	}
	ini, users := d.path("pgbouncer.ini"), d.path("userlist.txt")
	config := fmt.Sprintf(pgbouncerConfig, d.host, d.port, port, users, d.poolSize, clients+spareConnections)
	if tracksPreparedStatements(release) {
		config += "max_prepared_statements = 200\n"
	}
	err = errors.Join(
		d.account.WriteFile(ini, config),
		d.account.WriteFile(users, fmt.Sprintf("%q %q\n", sandbox.AppUser, sandbox.AppPassword)),
	)
	if err != nil {
		return err
	}
	cmd := d.account.Command(context.WithoutCancel(ctx), d.pgbouncer, ini)
	daemon, err := rig.Start(ctx, cmd, syscall.SIGKILL, port, d.path("pgbouncer.log"))
	if err != nil {
		return err
	}
	d.add(daemon, "127.0.0.1")
	return nil
}

func tracksPreparedStatements(release string) bool {
	var major, minor int
	_, err := fmt.Sscanf(release, "PgBouncer %d.%d", &major, &minor)
	return err == nil && (major > 1 || minor >= 21)
}

// Pgpool-II is spared its look-ups for temporary and unlogged tables, which the
// workloads do not use, and the lock of its shared relation cache, for which new
// processes queue. All nodes weigh the same: a session that reads from a replica
// also sends it BEGIN and COMMIT, so a weight of 0 for the primary would slow
// writes. Later releases call socket_dir unix_socket_directories, and each
// ignores the name that it does not know.
const pgpoolConfig = `backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'
port = %[1]d
socket_dir = '%[2]s'
unix_socket_directories = '%[2]s'
pcp_listen_addresses = ''
pcp_socket_dir = '%[2]s'
wd_ipc_socket_dir = '%[2]s'
pid_file_name = '%[2]s/pgpool.pid'
logdir = '%[2]s'
work_dir = '%[2]s'
pool_passwd = ''
num_init_children = %[3]d
max_pool = 1
serialize_accept = on
child_life_time = 0
connection_cache = on
load_balance_mode = on
enable_shared_relcache = off
check_temp_table = none
check_unlogged_table = off
sr_check_user = 'postgres'
sr_check_period = 10
health_check_period = 0
failover_on_backend_error = off
log_min_messages = warning
`

const pgpoolNode = `backend_hostname%[1]d = '127.0.0.1'
backend_port%[1]d = %[2]d
backend_weight%[1]d = 1
`

func pgpoolVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.pgpool, "--version")
}

// startPgpool has no pool to size: each client occupies a process, with a
// connection to every node, for as long as it is connected.
func startPgpool(ctx context.Context, d *deployment, clients int) error {
	port, err := sandbox.FreePort()
	if err != nil {
		return err
	}
	config := fmt.Appendf(nil, pgpoolConfig, port, d.cluster.Dir, clients+2)
	for i, node := range d.cluster.Nodes {
		config = fmt.Appendf(config, pgpoolNode, i, node.Port)
	}
	conf, pcp := d.path("pgpool.conf"), d.path("pcp.conf")
	if err := errors.Join(d.account.WriteFile(conf, string(config)), d.account.WriteFile(pcp, "")); err != nil {
		return err
	}
	cmd := d.account.Command(context.WithoutCancel(ctx), d.pgpool, "--dont-detach", "--discard-status", "-f", conf, "-F", pcp)
	// SIGKILL would leak its shared memory.
	daemon, err := rig.Start(ctx, cmd, syscall.SIGQUIT, port, d.path("pgpool.log"))
	if err != nil {
		return err
	}
	d.add(daemon, d.cluster.Dir) // a pooler on the same machine does best on the Unix socket
	return nil
}

func startPgpoolBehindPooler(ctx context.Context, d *deployment, _ int) error {
	return startPgpool(ctx, d, d.poolSize)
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
