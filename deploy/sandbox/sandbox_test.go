package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
)

func wantValue(t *testing.T, n *Node, sql, want string) {
	t.Helper()
	rows, err := n.Query(t.Context(), Database, sql)
	testkit.Must(t, err)
	if rows[0][0] != want {
		t.Errorf("node %s: %s: got %q, want %q", n.Name, sql, rows[0][0], want)
	}
}

func start(t *testing.T, options Options) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), options)
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Must(t, c.Close())
		if _, err := os.Stat(c.Dir); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s is still there: %v", c.Dir, err)
		}
	})
	return c
}

func runAs(ctx context.Context, dsn, sql string) error {
	conn, err := pgconn.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = query(ctx, conn, sql)
	return err
}

func TestLoginsAndOptions(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := start(t, Options{
		Replicas: 1, Synchronous: true, TLS: true,
		Settings: map[string]string{"app.motto": `it's a \ test`},
		HBA:      []string{"hostssl postgres other 127.0.0.1/32 cert"},
	})
	a, b := c.Nodes[0], c.Nodes[1]
	wantValue(t, b, "show app.motto", `it's a \ test`)
	wantValue(t, b, "show server_encoding", "UTF8")

	testkit.Must(t, runAs(ctx, a.DSN(AppUser, Database), "create table public.t (i int)"))
	wantValue(t, a, "select sync_state from pg_stat_replication where application_name = 'b'", "quorum")
	testkit.Must(t, runAs(ctx, b.DSN(OtherUser, Database), "select"))
	testkit.Must(t, runAs(ctx, b.DSN(Superuser, Database), "select"))
	testkit.WantError(t, runAs(ctx, a.DSN(AppUser, Database)+"&password=wrong", ""), "28P01")

	testkit.WantError(t, runAs(ctx, a.DSN(OtherUser, "postgres"), ""), "certificate")
	client := c.Clients[OtherUser]
	verified := url.Values{"sslmode": {"verify-full"}, "sslrootcert": {c.CAFile}, "sslcert": {client.CertFile}, "sslkey": {client.KeyFile}}
	testkit.Must(t, runAs(ctx, "postgres://other@"+a.Address()+"/postgres?"+verified.Encode(), "select"))

	testkit.Must(t, b.Freeze())
	brief, cancel := context.WithCancel(ctx) // a deadline would give another error if it fell within the dial
	defer cancel()
	defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
	if err := b.Exec(brief, Database, "select"); !errors.Is(err, context.Canceled) {
		t.Errorf("a frozen node answered: %v", err)
	}
	testkit.Must(t, b.Thaw())
	wantValue(t, b, "select 1", "1")
	testkit.Must(t, b.Freeze()) // Close must cope
}

func TestFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := start(t, Options{Replicas: 2})
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	const rows = "select string_agg(i::text, ',' order by i) from t"
	write := func(n *Node, sql string) {
		t.Helper()
		testkit.Must(t, n.Exec(ctx, Database, "set synchronous_commit = off; "+sql))
		testkit.Must(t, cluster.CatchUp(ctx))
	}

	write(a, "create table t as select 1 as i")
	testkit.Must(t, c.PauseReplay(ctx))
	write(a, "insert into t values (2)")
	wantValue(t, b, rows, "1,2")
	wantValue(t, c, rows, "1")
	testkit.Must(t, c.ResumeReplay(ctx))
	testkit.Must(t, cluster.CatchUp(ctx))
	wantValue(t, c, rows, "1,2")

	// A crash says no goodbye, and a standby is repointed without a restart.
	victim, err := a.connect(ctx, Database)
	testkit.Must(t, err)
	defer victim.Close(ctx)
	survivor, err := c.connect(ctx, Database)
	testkit.Must(t, err)
	defer survivor.Close(ctx)
	testkit.Must(t, a.Kill())
	if message, err := victim.ReceiveMessage(ctx); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a killed node sent %v, %v", message, err)
	}
	testkit.Must(t, b.Promote(ctx))
	testkit.Must(t, c.Follow(ctx, b))
	_, err = query(ctx, survivor, "select")
	testkit.Must(t, err)

	// The old primary comes back unfenced, then rejoins and loses its own write.
	testkit.Must(t, a.Start(ctx))
	write(a, "insert into t values (99)")
	testkit.Must(t, a.Follow(ctx, b))
	write(b, "insert into t values (3)")
	wantValue(t, a, rows, "1,2,3")
	wantValue(t, c, rows, "1,2,3")

	// A standby that is ahead of the promoted one rejoins too.
	testkit.Must(t, a.Stop(ctx))
	write(b, "insert into t values (98)")
	testkit.Must(t, b.Stop(ctx))
	testkit.Must(t, a.Start(ctx))
	testkit.Must(t, a.Promote(ctx))
	testkit.Must(t, c.Follow(ctx, a))
	write(a, "insert into t values (4)")
	wantValue(t, c, rows, "1,2,3,4")
}

func TestFailoverKeepsAcknowledgedCommits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := start(t, Options{Replicas: 2, Synchronous: true})
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]

	// Only c gets the commit, and has yet to replay it.
	testkit.Must(t, b.Stop(ctx))
	testkit.Must(t, c.PauseReplay(ctx))
	testkit.Must(t, a.Exec(ctx, Database, "create table t as select 1 as i"))
	testkit.Must(t, a.Freeze())
	_, err := cluster.Failover(ctx, a)
	testkit.WantError(t, err, "only copy")
	testkit.Must(t, b.Start(ctx))

	promoted, err := cluster.Failover(ctx, a)
	testkit.Must(t, err)
	if promoted != c || c.Promoted().IsZero() {
		t.Fatalf("promoted %s, and c at %v", promoted.Name, c.Promoted())
	}
	testkit.Must(t, c.Exec(ctx, Database, "insert into t values (2)"))
	testkit.Must(t, cluster.CatchUp(ctx))
	wantValue(t, b, "select sum(i) from t", "3")
}

func TestBadSettingIsExplained(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), Options{Settings: map[string]string{"work_mam": "1MB"}})
	testkit.WantError(t, err, `unrecognized configuration parameter "work_mam"`)
}

func TestServersDieWithTheirParent(t *testing.T) {
	t.Parallel()
	if os.Getenv("SANDBOX_TEST_PARENT") != "" {
		c := start(t, Options{})
		testkit.Must(t, c.Nodes[0].Freeze())
		pids, err := c.Nodes[0].server.family()
		testkit.Must(t, err)
		fmt.Println(c.Dir, pids[0], pids[len(pids)-1])
		_, err = io.Copy(io.Discard, os.Stdin)
		testkit.Must(t, err)
		return
	}
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), "SANDBOX_TEST_PARENT=1")
	_, err := parent.StdinPipe()
	testkit.Must(t, err)
	stdout, err := parent.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, parent.Start())
	var dir string
	var child, postmaster int
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &dir, &child, &postmaster)
	testkit.Must(t, errors.Join(err, parent.Process.Kill()))
	testkit.WantError(t, parent.Wait(), "killed")

	testkit.Must(t, poll(t.Context(), func(context.Context) (bool, error) {
		childState, _ := processStatus(child)
		postmasterState, _ := processStatus(postmaster)
		_, err := os.Stat(dir)
		return childState == "Z" && postmasterState == "Z" && errors.Is(err, os.ErrNotExist), nil
	}))
}

func TestFreePortIsClaimed(t *testing.T) {
	port, err := FreePort()
	testkit.Must(t, err)
	if first, last := ephemeralPorts(); first <= port && port <= last && first > 10000 {
		t.Errorf("port %d is in the ephemeral range %d to %d", port, first, last)
	}
	testkit.WantError(t, claim(port), "address already in use")
}

func TestBinSaysWhatToInstall(t *testing.T) {
	t.Setenv("PG_BINDIR", t.TempDir())
	_, err := Bin("initdb")
	testkit.WantError(t, err, "apt-get install postgresql")
}
