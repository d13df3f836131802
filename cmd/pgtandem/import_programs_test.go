//go:build programs

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// Debian's samples import as installed, and with every setting that they describe switched on.
func TestToolImportSamples(t *testing.T) {
	ini, conf := "/etc/pgbouncer/pgbouncer.ini", "/etc/pgpool2/pgpool.conf"
	uncomment := func(path, pattern string) string {
		text, err := os.ReadFile(path)
		testkit.Must(t, err)
		return writeFile(t, regexp.MustCompile(pattern).ReplaceAllString(string(text), "$1"))
	}
	for _, args := range [][]string{
		{"-pgbouncer", ini}, {"-pgpool", conf}, {"-pgbouncer", ini, "-pgpool", conf},
		{"-pgbouncer", uncomment(ini, `(?m)^;([\w*]+ *=)`), "-pgpool", uncomment(conf, `(?m)^#(\w+ *=)`)},
	} {
		code, hcl, summary := runImport(t, args...)
		if code != 0 || !strings.Contains(summary, " 0 unknown") {
			t.Fatalf("%s: status %d: %s", args, code, summary)
		}
		var out strings.Builder
		if dispatch(t.Context(), []string{"check", "-config", writeFile(t, hcl)}, &out, &out) != 0 {
			t.Errorf("%s: %s", args, &out)
		}
	}
}

const (
	stackPgpool = `backend_clustering_mode = 'streaming_replication'
listen_addresses = '127.0.0.1'
port = %[1]d
socket_dir = '%[2]s'
unix_socket_directories = '%[2]s'
pcp_listen_addresses = ''
pcp_socket_dir = '%[2]s'
wd_ipc_socket_dir = '%[2]s'
pid_file_name = '%[2]s/pgpool.pid'
logdir = '%[2]s'
enable_pool_hba = on
num_init_children = 8
load_balance_mode = on
sr_check_user = 'other'
sr_check_database = 'app'
backend_hostname0 = '127.0.0.1'
backend_port0 = %[3]d
backend_weight0 = 0.25
backend_hostname1 = '127.0.0.1'
backend_port1 = %[4]d
backend_weight1 = 0.75
`
	stackBouncer = `[databases]
app = host=127.0.0.1 port=%d
direct = host=127.0.0.1 port=%d dbname=app
reports = host=127.0.0.1 port=%d dbname=app user=other
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
default_pool_size = 4
stats_users = watcher
`
)

// startDaemon runs a program as the servers' account, and waits until it listens.
func startDaemon(t *testing.T, dir string, port int, name string, args ...string) (stop func()) {
	t.Helper()
	account, err := sandbox.ServerAccount()
	testkit.Must(t, err)
	path, err := exec.LookPath(name)
	if err != nil {
		path = filepath.Join("/usr/sbin", name)
	}
	running, end := context.WithCancel(t.Context())
	cmd := account.Command(running, path, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // SIGKILL would leak shared memory
	cmd.WaitDelay, cmd.Dir = 10*time.Second, dir
	testkit.Must(t, cmd.Start())
	stop = func() {
		end()
		_ = cmd.Wait() // it ends by a signal
	}
	t.Cleanup(stop)
	testkit.Until(t, "heard from "+name, func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil && conn.Close() == nil
	})
	return stop
}

func TestToolImportWorkingStack(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	s := &site{process: &process{t: t}, ctx: ctx}
	cluster, err := sandbox.Start(ctx, sandbox.Options{Replicas: 1})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, cluster.Close()) })
	account, err := sandbox.ServerAccount()
	testkit.Must(t, err)
	write := func(name, format string, args ...any) string {
		path := filepath.Join(cluster.Dir, name)
		testkit.Must(t, account.WriteFile(path, fmt.Sprintf(format, args...)))
		return path
	}
	pgpoolPort, err := sandbox.FreePort()
	testkit.Must(t, err)
	bouncerPort, err := sandbox.FreePort()
	testkit.Must(t, err)
	primary, replica := cluster.Nodes[0].Port, cluster.Nodes[1].Port
	write("pool_hba.conf", "%s", testkit.ReadFile(t, "/etc/pgpool2/pool_hba.conf")) // it has only trust
	write("pool_passwd", "app:TEXT%s\nother:TEXT%s\n", sandbox.AppPassword, sandbox.OtherPassword)
	conf := write("pgpool.conf", stackPgpool, pgpoolPort, cluster.Dir, primary, replica)
	users := write("userlist.txt", "\"app\" %q\n\"other\" %q\n\"watcher\" \"watch\"\n", sandbox.AppPassword, sandbox.OtherPassword)
	ini := write("pgbouncer.ini", stackBouncer, pgpoolPort, primary, replica, bouncerPort, users)

	value := func(database, sql string) string {
		results, err := s.connect("dbname="+database, "").Exec(ctx, sql).ReadAll()
		testkit.Must(t, err)
		return string(results[0].Rows[0][0])
	}
	s.front = fmt.Sprint("127.0.0.1:", bouncerPort)
	stopPgpool := startDaemon(t, cluster.Dir, pgpoolPort, "pgpool", "--dont-detach", "--discard-status", "-f", conf,
		"-F", write("pcp.conf", ""), "-a", filepath.Join(cluster.Dir, "pool_hba.conf"))
	stopBouncer := startDaemon(t, cluster.Dir, bouncerPort, "pgbouncer", ini)
	if got := value("app", "SHOW pool_nodes"); got != "0" { // only Pgpool-II answers this
		t.Fatalf("the stack answers %q", got)
	}
	const who = "SELECT current_user || ' ' || inet_server_port()"
	want := map[string]string{"direct": value("direct", who), "reports": value("reports", who)}
	if got := value("app", "SELECT current_user"); got != "app" {
		t.Fatalf("the stack answers %q", got)
	}
	stopBouncer()
	stopPgpool()

	pgbench := func(args ...string) string {
		path, err := sandbox.Bin("pgbench")
		testkit.Must(t, err)
		out, err := exec.CommandContext(ctx, path, append(args, s.dsn("app"))...).CombinedOutput()
		if err != nil {
			t.Fatalf("pgbench %s: %v\n%s", args, err, out)
		}
		return string(out)
	}
	serve := func(args ...string) *process {
		code, hcl, summary := runImport(t, args...)
		if code != 0 {
			t.Fatal(summary)
		}
		p := spawn(t, os.Args[0], "run", "-config", writeFile(t, hcl))
		p.await("msg=started")
		testkit.Until(t, "read from the replica", func() bool {
			conn, err := pgconn.Connect(ctx, s.dsn("app"))
			testkit.Must(t, err)
			defer conn.Close(ctx)
			results, err := conn.Exec(ctx, "SELECT inet_server_port()").ReadAll()
			testkit.Must(t, err)
			return string(results[0].Rows[0][0]) == fmt.Sprint(replica)
		})
		return p
	}
	replicaScans := func() string {
		rows, err := cluster.Nodes[1].Query(ctx, "app", "SELECT idx_scan FROM pg_stat_user_tables WHERE relname = 'pgbench_accounts'")
		testkit.Must(t, err)
		return rows[0][0]
	}

	p := serve("-pgbouncer", ini, "-pgpool", conf, "-replica", cluster.Nodes[1].Address())
	pgbench("-i", "-q")
	testkit.Must(t, cluster.CatchUp(ctx))
	for _, script := range []string{"tpcb-like", "select-only"} {
		if out := pgbench("-n", "-b", script, "-c", "8", "-t", "25"); !strings.Contains(out, "processed: 200/200") {
			t.Error(out)
		}
		testkit.Must(t, cluster.CatchUp(ctx))
	}
	for database, answer := range want {
		if got := value(database, who); got != answer {
			t.Errorf("%s answers %q, and did answer %q", database, got, answer)
		}
	}
	if _, err := s.connect("dbname=pgbouncer user=watcher password=watch", "").Exec(ctx, "SHOW POOLS").ReadAll(); err != nil {
		t.Errorf("a console user who is not in pool_passwd: %v", err)
	}
	if _, err := s.dial("password=wrong"); err == nil {
		t.Error("a wrong password logs in")
	}
	p.stop(syscall.SIGTERM, "msg=stopped")
	testkit.Until(t, "counted pgbench's reads on the replica", func() bool { return replicaScans() != "0" })

	s.front = fmt.Sprint("127.0.0.1:", pgpoolPort)
	p = serve("-pgpool", conf)
	pgbench("-n", "-S", "-c", "4", "-t", "10")
	if _, err := s.dial("password=wrong"); err == nil {
		t.Error("a wrong password logs in under Pgpool-II's trust")
	}
	p.stop(syscall.SIGTERM, "msg=stopped")
}
