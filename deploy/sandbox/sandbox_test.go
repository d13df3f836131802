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
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func wantValue(t *testing.T, n *Node, sql, want string) {
	t.Helper()
	rows, err := n.Query(t.Context(), Database, sql)
	must(t, err)
	if rows[0][0] != want {
		t.Errorf("node %s: %s: got %q, want %q", n.Name, sql, rows[0][0], want)
	}
}

func start(t *testing.T, options Options) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), options)
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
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

	must(t, runAs(ctx, a.DSN(AppUser, Database), "create table public.t (i int)"))
	wantValue(t, a, "select sync_state from pg_stat_replication where application_name = 'b'", "quorum")
	must(t, runAs(ctx, b.DSN(OtherUser, Database), "select"))
	must(t, runAs(ctx, b.DSN(Superuser, Database), "select"))
	wantError(t, runAs(ctx, a.DSN(AppUser, Database)+"&password=wrong", ""), "28P01")

	wantError(t, runAs(ctx, a.DSN(OtherUser, "postgres"), ""), "certificate")
	client := c.Clients[OtherUser]
	verified := url.Values{"sslmode": {"verify-full"}, "sslrootcert": {c.CAFile}, "sslcert": {client.CertFile}, "sslkey": {client.KeyFile}}
	must(t, runAs(ctx, "postgres://other@"+a.Address()+"/postgres?"+verified.Encode(), "select"))

	must(t, b.Freeze())
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if err := b.Exec(brief, Database, "select"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a frozen node answered: %v", err)
	}
	must(t, b.Thaw())
	wantValue(t, b, "select 1", "1")
	must(t, b.Freeze()) // Close must cope
}

func TestFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := start(t, Options{Replicas: 2})
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	const rows = "select string_agg(i::text, ',' order by i) from t"
	write := func(n *Node, sql string) {
		t.Helper()
		must(t, n.Exec(ctx, Database, "set synchronous_commit = off; "+sql))
		must(t, cluster.CatchUp(ctx))
	}

	write(a, "create table t as select 1 as i")
	must(t, c.PauseReplay(ctx))
	write(a, "insert into t values (2)")
	wantValue(t, b, rows, "1,2")
	wantValue(t, c, rows, "1")
	must(t, c.ResumeReplay(ctx))
	must(t, cluster.CatchUp(ctx))
	wantValue(t, c, rows, "1,2")

	// A crash says no goodbye, and a standby is repointed without a restart.
	victim, err := a.connect(ctx, Database)
	must(t, err)
	defer victim.Close(ctx)
	survivor, err := c.connect(ctx, Database)
	must(t, err)
	defer survivor.Close(ctx)
	must(t, a.Kill())
	if message, err := victim.ReceiveMessage(ctx); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a killed node sent %v, %v", message, err)
	}
	must(t, b.Promote(ctx))
	must(t, c.Follow(ctx, b))
	_, err = query(ctx, survivor, "select")
	must(t, err)

	// The old primary comes back unfenced, then rejoins and loses its own write.
	must(t, a.Start(ctx))
	write(a, "insert into t values (99)")
	must(t, a.Follow(ctx, b))
	write(b, "insert into t values (3)")
	wantValue(t, a, rows, "1,2,3")
	wantValue(t, c, rows, "1,2,3")

	// A standby that is ahead of the promoted one rejoins too.
	must(t, a.Stop(ctx))
	write(b, "insert into t values (98)")
	must(t, b.Stop(ctx))
	must(t, a.Start(ctx))
	must(t, a.Promote(ctx))
	must(t, c.Follow(ctx, a))
	write(a, "insert into t values (4)")
	wantValue(t, c, rows, "1,2,3,4")
}

func TestFailoverKeepsAcknowledgedCommits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	cluster := start(t, Options{Replicas: 2, Synchronous: true})
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]

	// Only c gets the commit, and has yet to replay it.
	must(t, b.Stop(ctx))
	must(t, c.PauseReplay(ctx))
	must(t, a.Exec(ctx, Database, "create table t as select 1 as i"))
	must(t, a.Freeze())
	_, err := cluster.Failover(ctx, a)
	wantError(t, err, "only copy")
	must(t, b.Start(ctx))

	promoted, err := cluster.Failover(ctx, a)
	must(t, err)
	if promoted != c || c.Promoted().IsZero() {
		t.Fatalf("promoted %s, and c at %v", promoted.Name, c.Promoted())
	}
	must(t, c.Exec(ctx, Database, "insert into t values (2)"))
	must(t, cluster.CatchUp(ctx))
	wantValue(t, b, "select sum(i) from t", "3")
}

func TestBadSettingIsExplained(t *testing.T) {
	t.Parallel()
	_, err := Start(t.Context(), Options{Settings: map[string]string{"work_mam": "1MB"}})
	wantError(t, err, `unrecognized configuration parameter "work_mam"`)
}

func TestServersDieWithTheirParent(t *testing.T) {
	t.Parallel()
	if os.Getenv("SANDBOX_TEST_PARENT") != "" {
		c := start(t, Options{})
		must(t, c.Nodes[0].Freeze())
		pids, err := c.Nodes[0].server.family()
		must(t, err)
		fmt.Println(c.Dir, pids[0], pids[len(pids)-1])
		_, err = io.Copy(io.Discard, os.Stdin)
		must(t, err)
		return
	}
	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), "SANDBOX_TEST_PARENT=1")
	_, err := parent.StdinPipe()
	must(t, err)
	stdout, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	var dir string
	var child, postmaster int
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &dir, &child, &postmaster)
	must(t, errors.Join(err, parent.Process.Kill()))
	wantError(t, parent.Wait(), "killed")

	must(t, poll(t.Context(), func(context.Context) (bool, error) {
		childState, _ := processStatus(child)
		postmasterState, _ := processStatus(postmaster)
		_, err := os.Stat(dir)
		return childState == "Z" && postmasterState == "Z" && errors.Is(err, os.ErrNotExist), nil
	}))
}

func TestFreePortIsClaimed(t *testing.T) {
	port, err := FreePort()
	must(t, err)
	if first, last := ephemeralPorts(); first <= port && port <= last && first > 10000 {
		t.Errorf("port %d is in the ephemeral range %d to %d", port, first, last)
	}
	wantError(t, claim(port), "address already in use")
}

func TestBinSaysWhatToInstall(t *testing.T) {
	t.Setenv("PG_BINDIR", t.TempDir())
	_, err := Bin("initdb")
	wantError(t, err, "apt-get install postgresql")
}
