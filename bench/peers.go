package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"pgtandem/bench/internal/rig"
	"pgtandem/deploy/sandbox"
)

const pgbouncerConfig = `[databases]
app = host=%s port=%d

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
listen_backlog = 4096
unix_socket_dir =
auth_type = %s
auth_file = %s
pool_mode = transaction
default_pool_size = %d
max_client_conn = %d
server_tls_sslmode = %s
log_connections = 0
log_disconnections = 0
log_stats = 0
`

func pgbouncerVersion(ctx context.Context, o *options) (string, error) {
	return version(ctx, o.pgbouncer, "--version")
}

// startPgBouncers starts processes that share a port, and split the pool evenly.
func startPgBouncers(ctx context.Context, d *deployment, w workload, processes int) error {
	users := d.path("userlist.txt")
	// A verifier spares PgBouncer from deriving one at each login.
	err := d.account.WriteFile(users, fmt.Sprintf("%q %q\n%q %q\n", sandbox.AppUser, sandbox.AppPassword, sandbox.OtherUser, d.verifier))
	if err != nil {
		return err
	}
	host, port := d.host, d.port
	for i := range processes {
		share := max(1, (d.poolSize+i)/processes)
		config := fmt.Sprintf(pgbouncerConfig, host, port, d.ports.pgbouncer, w.method(), users, share, w.clients+spareConnections, w.sslMode())
		if w.tls {
			config += fmt.Sprintf("client_tls_sslmode = require\nclient_tls_cert_file = %s\nclient_tls_key_file = %s\n", d.cluster.CertFile, d.cluster.KeyFile)
		}
		if processes > 1 {
			config += "so_reuseport = 1\n"
		}
		if tracksPreparedStatements(d.releases[pgbouncer]) {
			config += "max_prepared_statements = 200\n"
		}
		name := d.path(fmt.Sprint("pgbouncer", i))
		if err := d.account.WriteFile(name+".ini", config); err != nil {
			return err
		}
		cmd := d.account.Command(context.WithoutCancel(ctx), d.pgbouncer, name+".ini")
		daemon, err := rig.Start(ctx, cmd, syscall.SIGKILL, d.ports.pgbouncer, name+".log")
		if err != nil {
			return err
		}
		d.add(daemon, "127.0.0.1")
		if err := daemon.AwaitLog(ctx, "process up"); err != nil { // the port may have been its sibling's
			return err
		}
	}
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
func startPgpool(ctx context.Context, d *deployment, w workload) error {
	port := d.ports.pgpool
	config := fmt.Appendf(nil, pgpoolConfig, port, d.cluster.Dir, w.clients+2)
	for i, nodePort := range d.nodePorts {
		config = fmt.Appendf(config, pgpoolNode, i, nodePort)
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

func startPgpoolBehindPooler(ctx context.Context, d *deployment, _ workload) error {
	return startPgpool(ctx, d, workload{clients: d.poolSize})
}
