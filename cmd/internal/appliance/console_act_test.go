package appliance

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/console"
	"pgtandem/cmd/tests/testkit"
)

func TestConsoleReload(t *testing.T) {
	d := openConsole(t)
	watcher := d.connect("watcher", "pgbouncer")
	d.edit("pool_size ", "pool_sise ")
	if err := d.boss.Exec(d.ctx, "RELOAD").Close(); testkit.SQLState(err) != "F0000" || !strings.Contains(err.Error(), "pool_sise") {
		t.Errorf("a mistake: %v", err)
	}
	d.edit("pool_sise   = 2", "pool_size = 5", "# more", "router { workers = 3 }", `["boss"]`, `["watcher"]`, `["watcher"]`, `["boss"]`)
	d.do("RELOAD")
	testkit.WantEqual(t, "pool_size", d.show("DATABASES", "pool_size"), "5")
	testkit.WantEqual(t, "notices", d.notice.Count("restart: router.workers"), 1)
	testkit.WantEqual(t, "demoted", d.try(d.boss, "RESUME"), "42501")
	testkit.WantEqual(t, "promoted", d.try(watcher, "RESUME"), "")
	d.edit(`["boss"]`, "[]")
	testkit.WantEqual(t, "reload", d.try(watcher, "RELOAD"), "")
	testkit.WantEqual(t, "removed", testkit.SQLState(d.boss.WaitForNotification(d.ctx)), "57P01")
}

func TestWarningsAreLogged(t *testing.T) {
	d := openConsole(t, "pool_size   = 2", `server_user = "keyless"`, "# more", `user "keyless" {}`, "max_clients = 77", `auth = "trust"`)
	warnings := d.app.config.Load().Warnings()
	if len(warnings) == 0 {
		t.Fatal("the configuration deserves a warning")
	}
	testkit.WantEqual(t, "at the start", d.log.Count("warning="), len(warnings))
	d.do("RELOAD")
	testkit.WantEqual(t, "after a reload", d.log.Count("warning="), 2*len(warnings))
}

func TestReconnect(t *testing.T) {
	d := openConsole(t)
	conn := d.reader()
	pid := d.value(conn, "BEGIN; SELECT pg_backend_pid()")
	d.do("RECONNECT app")
	d.await(pid+" 1", "SERVERS", "remote_pid close_needed")
	closed := d.begin(d.connect("boss", "pgtandem"), "WAIT_CLOSE app")
	testkit.WantEqual(t, "within the transaction", d.value(conn, "SELECT pg_backend_pid()"), pid)
	d.stillWaits(closed)
	testkit.WantEqual(t, "commit", d.try(conn, "COMMIT"), "")
	testkit.WantEqual(t, "WAIT_CLOSE", <-closed, "")
	testkit.WantEqual(t, "servers", d.show("SERVERS", "id"), "")
	d.awaitExit(pid)
	testkit.WantEqual(t, "afterwards", d.value(conn, "SELECT 7"), "7")
	testkit.WantEqual(t, "a wrong name", d.try(d.boss, "RECONNECT nope"), "3D000")
}

func TestKill(t *testing.T) {
	d := openConsole(t, "# more", `user "postgres" { password = "any" }`)
	idle, busy := d.reader(), d.connect("app", "app")
	stream, err := pgconn.Connect(d.ctx, fmt.Sprintf("postgres://postgres:any@%s/app?replication=database", d.app.Addrs()[0]))
	testkit.Must(t, err)
	defer stream.Close(d.ctx)
	pid := d.value(busy, "BEGIN; SELECT pg_backend_pid()")
	sleeping := d.begin(busy, "SELECT pg_sleep(600)")
	testkit.Eventually(t, func() error {
		rows, err := servers.Nodes[0].Query(d.ctx, "postgres", "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND pid = "+pid)
		return errors.Join(err, testkit.Equal("sleeping backends", len(rows), 1))
	})
	d.do("KILL app")
	testkit.WantEqual(t, "the busy client", <-sleeping, "57P01")
	testkit.WantEqual(t, "the idle client", testkit.SQLState(idle.WaitForNotification(d.ctx)), "57P01")
	testkit.WantEqual(t, "the replication client", testkit.SQLState(stream.WaitForNotification(d.ctx)), "57P01")
	d.awaitExit(pid)
	d.await("1 0 0", "DATABASES", "paused current_connections current_client_connections")
	held := d.begin(d.connect("app", "app"), "SELECT 1")
	d.await("1", "POOLS", "cl_waiting")
	d.do("RESUME app")
	testkit.WantEqual(t, "the held request", <-held, "")

	d.do("PAUSE")
	testkit.WantEqual(t, "state", d.show("STATE", "key value"), "active no; paused yes; suspended no")
}

func TestDisable(t *testing.T) {
	d := openConsole(t)
	conn := d.connect("app", "app")
	d.do("DISABLE app; RELOAD")
	_, err := d.dial("app", "app")
	testkit.WantEqual(t, "a new client", testkit.SQLState(err), "55000")
	testkit.WantEqual(t, "an old client", d.value(conn, "SELECT 7"), "7")
	testkit.WantEqual(t, "shown", d.show("DATABASES", "disabled"), "1")
	d.do("ENABLE app")
	d.connect("app", "app")
	testkit.WantEqual(t, "a wrong name", d.try(d.boss, "DISABLE App"), "3D000")
}

func TestDrainAndAttach(t *testing.T) {
	d := openConsole(t)
	conn, other := d.reader(), d.connect("app", "app")
	d.value(conn, "SELECT set_config('pgtandem.replica_transactions', 'read_only', false)")
	const columns = "node_id status pg_status role lb_weight load_balance_node"
	testkit.WantEqual(t, "nodes", d.show("POOL_NODES", columns), "0 up up primary 0.000000 false; 1 up up standby 1.000000 true")
	d.value(conn, "BEGIN READ ONLY; SELECT 1")
	testkit.WantEqual(t, "on the replica", d.show("NODES", "sv_active", "node=b"), "1")
	drained := d.begin(d.connect("boss", "pgtandem"), "DRAIN NODE b")
	d.await("0 up up primary 1.000000 true; 1 down up standby 0.000000 false", "POOL_NODES", columns)
	turns := d.figure("POOL_NODES", "select_cnt", "node_id=1")
	d.value(other, "SELECT 1")
	d.stillWaits(drained)
	testkit.WantEqual(t, "commit", d.try(conn, "COMMIT"), "")
	testkit.WantEqual(t, "DRAIN NODE", <-drained, "")
	d.value(conn, "SELECT 1")
	testkit.WantEqual(t, "drained", d.show("NODES", "drained sv_active sv_idle turns", "node=b"), fmt.Sprint("yes 0 0 ", turns))
	testkit.WantEqual(t, "the primary", d.try(d.boss, "DRAIN NODE a"), "55000")
	testkit.WantEqual(t, "a wrong name", d.try(d.boss, "DRAIN NODE main z"), "42704")

	d.edit("# more", fmt.Sprintf(`cluster "spare" {
		node "b" { address = %q }
		monitor { user = "postgres" }
	}`, freeAddress(t)))
	d.do("RELOAD")
	testkit.WantEqual(t, "two of a name", d.try(d.boss, "ATTACH NODE b"), "42P09")
	testkit.WantEqual(t, "a dead node", d.show("POOL_NODES", "status pg_status pg_role", "node_id=2"), "down down unknown")
	testkit.Eventually(t, func() error {
		problem := d.show("NODES", "problem", "cluster=spare")
		return testkit.Equal("a refusal in "+problem, strings.Contains(problem, "refused"), true)
	})
	d.do("ATTACH NODE main b")
	d.reader()
}

// Reports and commands run beside traffic, which must not notice.
func TestConsoleUnderLoad(t *testing.T) {
	d := openConsole(t)
	var clients sync.WaitGroup
	var done atomic.Bool
	defer clients.Wait()
	defer done.Store(true)
	for i := range 6 {
		conn, sql := d.connect("app", "app"), []string{"SELECT 1", "BEGIN; SET LOCAL application_name = 'x'; SELECT 1; COMMIT"}[i%2]
		clients.Go(func() {
			for !done.Load() && !t.Failed() {
				testkit.WantEqual(t, sql, testkit.SQLState(conn.ExecParams(d.ctx, "SELECT 2", nil, nil, nil, nil).Read().Err)+d.try(conn, sql), "")
			}
		})
	}
	const views = "SHOW SOCKETS; SHOW POOLS; SHOW STATS; SHOW NODES; SHOW SHAPES; "
	for round := 0; !t.Failed() && (round < 8 || d.figure("STATS", "total_query_count") < 100); round++ {
		d.do(strings.Repeat(views, 5) + "RECONNECT; WAIT_CLOSE; DRAIN NODE b; RELOAD; " + views + "ATTACH NODE b")
	}
}

func TestShutdown(t *testing.T) {
	for command, want := range map[string]console.Shutdown{
		"SHUTDOWN": console.AtOnce, "shutdown wait_for_servers": console.DrainNow, "SHUTDOWN WAIT_FOR_CLIENTS": console.DrainLater,
	} {
		t.Run(command, func(t *testing.T) {
			d := openConsole(t)
			conn := d.connect("app", "app")
			d.value(conn, "BEGIN; SELECT 1")
			stopped := make(chan console.Shutdown, 1)
			go func() {
				select {
				case how := <-d.app.Shutdowns():
					d.app.Stop(d.ctx, how)
					stopped <- how
				case <-d.ctx.Done():
					close(stopped)
				}
			}()
			testkit.Must(t, d.boss.ExecParams(d.ctx, command, nil, nil, nil, nil).Read().Err)
			testkit.WantEqual(t, "the console", testkit.SQLState(d.boss.WaitForNotification(d.ctx)), "57P01")
			if want != console.AtOnce {
				testkit.WantEqual(t, "commit", d.try(conn, "COMMIT"), "")
			}
			testkit.WantEqual(t, "way", <-stopped, want)
			if d.try(conn, "COMMIT") == "" {
				t.Error("the client is still served")
			}
		})
	}
}
