package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// another starts a second appliance with the proxy's configuration and more, until the test ends.
func (p *proxy) another(overrides ...string) *proxy {
	p.t.Helper()
	next := &proxy{t: p.t, cluster: p.cluster, dbname: p.dbname, log: p.log, overrides: slices.Concat(p.overrides, overrides)}
	for _, text := range append([]string{p.baseConfig()}, next.overrides...) {
		next.paths = append(next.paths, saveText(p.t, filepath.Join(p.t.TempDir(), "c.hcl"), text))
	}
	load := func() (*conf.Config, error) { return conf.Load(next.paths...) }
	cfg, err := load()
	testkit.Must(p.t, err)
	next.Appliance, err = appliance.Start(p.t.Context(), appliance.Options{Config: cfg, Load: load, Logger: slog.New(slog.NewTextHandler(p.log, nil))})
	testkit.Must(p.t, err)
	p.t.Cleanup(func() {
		for _, c := range next.clients {
			c.drop()
		}
		next.Close()
	})
	testkit.Eventually(p.t, next.Ready)
	return next
}

// successor is another appliance on the same port.
func (p *proxy) successor(overrides ...string) *proxy {
	p.t.Helper()
	return p.another(append(overrides, front(fmt.Sprintf("listen = %q", p.Addrs()[0])))...)
}

// drain begins one, and returns a channel that is closed at its end.
func (p *proxy) drain() <-chan struct{} {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan struct{})
	p.drained = true
	go func() {
		defer close(done)
		p.Drain(ctx)
	}()
	p.t.Cleanup(func() {
		stop()
		<-done
	})
	return done
}

func (p *proxy) awaitAdopted(n int) {
	p.t.Helper()
	p.awaitMetric(n, "pgtandem_client_moves_total", `result="taken_over"`)
}

func TestASessionMovesWhole(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id serial, day date)")
	moves := false
	p.same(func(connect func(...string) *client) {
		c := connect("options=-c%20work_mem%3D5MB", "application_name=first")
		queries("ALTER SEQUENCE t_id_seq RESTART; DELETE FROM t", "SET DateStyle = 'SQL, DMY'", "SET work_mem = '6MB'", "SET app.who = 'é'", "LISTEN news",
			"PREPARE by_sql (int) AS SELECT $1 + 1, pg_backend_pid() > 0", "INSERT INTO t DEFAULT VALUES")(c)
		c.do(parse("day", "SELECT '01/02/2020'::date"), parse("all", "TABLE t"), describe("all"), syncMsg)
		c.query("SET DateStyle = 'German, MDY'")
		c.do(parse("", "SELECT 'unnamed'"), syncMsg)
		if moves {
			p.successor()
			testkit.Await(t, p.drain())
		}
		moves = true
		c.do(bind(""), execute, bind("day"), execute, syncMsg)
		queries("EXECUTE by_sql (1)", "SELECT lastval(), currval('t_id_seq'), current_setting('app.who'), pg_backend_pid() = "+c.id(), "SHOW work_mem", "NOTIFY news, 'own'",
			"SELECT name, parameter_types, from_sql FROM pg_prepared_statements ORDER BY 1", "ALTER TABLE t ADD extra int")(c)
		c.do(bind("all"), execute, syncMsg)
		queries("ALTER TABLE t DROP extra", "RESET ALL", "SHOW work_mem", "SHOW application_name", "DELETE FROM t")(c)
	})
}

func TestATransactionThatHasOnlyReadMoves(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways)
	p.setup("CREATE TABLE t (who text); CREATE SCHEMA two; CREATE TABLE two.t AS SELECT 'two' who")
	p.reachReplica(p.connect(), whichNode)
	p.clients[0].close()
	moves := false
	p.same(func(connect func(...string) *client) {
		plain, setting, failed := connect(), connect(), connect()
		queries("BEGIN", "TABLE t")(plain)
		queries("BEGIN", "SET work_mem = '7MB'", "SET LOCAL application_name = 'local'", "SELECT set_config('app.who', 'a', true)", "SAVEPOINT a", "SET LOCAL search_path = two")(setting)
		queries("BEGIN", "SAVEPOINT a", "SELECT 1/0")(failed)
		if moves {
			p.successor()
			testkit.Await(t, p.drain())
		}
		moves = true
		queries("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "ROLLBACK")(plain)
		queries("TABLE t", "ROLLBACK TO a", "INSERT INTO t VALUES (current_setting('app.who')) RETURNING who", "DELETE FROM t", "COMMIT", "SHOW work_mem")(setting)
		queries("TABLE t", "ROLLBACK TO a", "TABLE t", "COMMIT")(failed)
	})
}

func TestAHandOverWaitsForTransactionsAndPins(t *testing.T) {
	t.Parallel()
	p := start(t, front(`drain_linger = "1h"`), admins)
	p.setup("CREATE TABLE t ()")
	inBlock, pinned, halfway, running := p.connect(), p.connect(), p.connect(), p.connect()
	inBlock.value("BEGIN; INSERT INTO t DEFAULT VALUES")
	pinned.value("CREATE TEMP TABLE scrap AS SELECT 7")
	message, err := query("SELECT 'whole'").Encode(nil)
	testkit.Must(t, err)
	halfway.write(message[:9])
	running.send(query("SELECT pg_sleep(3600)"), query("SELECT 'behind it'"))
	p.awaitSleepers(1)

	next := p.successor()
	ended := p.drain()
	next.awaitAdopted(1)
	halfway.write(message[9:])
	testkit.WantEqual(t, "a request that was half sent", halfway.collect(1).value(t), "whole")

	// The new process's clients can see and signal those of the old.
	watcher := next.connect()
	testkit.WantEqual(t, "a signal", watcher.value("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(3600)' AND datname = current_database()"), "t")
	running.collect(1).fails(t, "57014", "user request")
	testkit.WantEqual(t, "the rest of a pipeline", running.collect(1).value(t), "behind it")
	next.awaitAdopted(2)

	inBlock.value("COMMIT")
	next.awaitAdopted(3)
	testkit.WantEqual(t, "its write", inBlock.value("SELECT count(*) FROM t"), "1")
	for _, c := range []*client{pinned, halfway} {
		c.send(query("SELECT pg_sleep(3600)"))
		p.awaitSleepers(1)
		c.cancel()
		c.collect(1).fails(t, "57014", "user request")
	}
	testkit.WantEqual(t, "the pinned state", pinned.value("TABLE scrap"), "7")
	console := next.operator()
	testkit.Until(t, "the old process has only the pinned client's server", func() bool {
		return len(console.query("FLEET SHOW SERVERS").with("Row ")) == 1+len(console.query("SHOW SERVERS").with("Row "))
	})
	pinned.value("DROP TABLE scrap")
	testkit.Await(t, ended)
	testkit.WantEqual(t, "once it is unpinned", pinned.value("SELECT pg_backend_pid()"), pinned.id())
}

func TestWithoutLingeringThoseWhoCannotMoveEnd(t *testing.T) {
	t.Parallel()
	p := start(t, `database "gone" { cluster = "main" }`, block(`database "gone"`, `dbname = "postgres"`))
	pinned, unwelcome, plain := p.connect(), p.dial(strings.Replace(p.dsn("app"), "/app?", "/gone?", 1)), p.connect()
	pinned.value("SELECT pg_advisory_lock(1)")
	p.overrides = nil
	p.successor()
	testkit.Await(t, p.drain())
	for _, c := range []*client{pinned, unwelcome} {
		c.until("EOF").fails(t, "57P01", "administrator command")
	}
	plain.value("SELECT 1")
}

func TestAPauseOutlastsAHandOver(t *testing.T) {
	t.Parallel()
	p := start(t, admins)
	p.setup("CREATE TABLE t ()")
	held, cancelled, console := p.connect(), p.connect(), p.operator()
	next := p.successor()
	console.value("PAUSE") // in the old process
	testkit.WantEqual(t, "the new process", slices.Contains(next.operator().query("SHOW STATE"), "Row paused|yes"), true)
	held.send(query("INSERT INTO t DEFAULT VALUES"))
	cancelled.send(query("INSERT INTO t DEFAULT VALUES"))
	testkit.Await(t, p.drain())

	last := next.successor() // which begins under the pause
	testkit.Await(t, next.drain())
	console = last.operator()
	testkit.Until(t, "both wait", func() bool { return strings.Count(console.query("SHOW CLIENTS").String(), "|waiting|") == 2 })
	cancelled.cancel()
	cancelled.collect(1).fails(t, "57014", "user request")
	testkit.WantEqual(t, "rows during the pause", p.inspect("SELECT count(*) FROM t"), "0")
	console.value("RESUME")
	held.collect(1).expect(t, "Complete INSERT 0 1", "Ready I")
}

// Its cluster is its own, because it holds up replay.
func TestNoReadIsStaleAcrossAHandOver(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{Replicas: 1}), block(`cluster "main"`, `max_lag = "0"`))
	p.setup("CREATE TABLE t ()")
	const count = "SELECT count(*), inet_server_port() FROM t"
	old, own := p.connect(), p.connect("options=-c%20pgtandem.consistency%3Dsession")
	next := p.successor()
	fresh := next.connect()
	for _, c := range []*client{old, own, fresh} {
		p.reachReplica(c, count)
	}
	p.holdReplay(p.cluster.Nodes[1])
	fresh.value("INSERT INTO t DEFAULT VALUES")
	testkit.WantEqual(t, "in the old process", p.ranAt(atPrimary, old, count), "1")
	own.value("INSERT INTO t DEFAULT VALUES")
	testkit.WantEqual(t, "in the new one", p.ranAt(atPrimary, fresh, count), "2")
	testkit.Await(t, p.drain())
	testkit.WantEqual(t, "a client's own write", p.ranAt(atPrimary, own, count), "2")
}

// Its cluster is its own, because it changes a role.
func TestALockedOutRoleHoldsNoHandOverUp(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}), front(`drain_timeout = "0"`))
	locked, plain := p.dial(p.dsn("other")), p.connect()
	locked.value("SELECT 1")
	p.inspect("ALTER ROLE other NOLOGIN")
	testkit.Until(t, "it is locked out", func() bool { return tryLogin(t.Context(), p.dsn("other")) != "" })
	p.successor()
	testkit.Await(t, p.drain())
	locked.until("EOF").fails(t, "57P01", "administrator command")
	plain.value("SELECT 1")
}

func TestNoCancelIsLostInAMove(t *testing.T) {
	t.Parallel()
	p := start(t, admins)
	clients := []*client{p.connect(), p.connect(), p.connect()}
	p.operator().value("PAUSE")
	for range 3 {
		next := p.successor()
		console := next.operator()
		for ended, done := p.drain(), false; !done; {
			for _, c := range clients {
				c.send(query("SELECT 1"))
			}
			testkit.Until(t, "all wait", func() bool {
				rows := console.query("FLEET SHOW CLIENTS").String()
				return !slices.ContainsFunc(clients, func(c *client) bool {
					return !strings.Contains(rows, "|waiting|"+strings.Replace(c.conn.LocalAddr().String(), ":", "|", 1)+"|")
				})
			})
			for _, c := range clients {
				c.cancel()
				c.collect(1).fails(t, "57014", "user request")
			}
			select {
			case <-ended:
				done = true
			default:
			}
		}
		p = next
	}
}

func TestAnApplianceLingersWithoutASuccessor(t *testing.T) {
	t.Parallel()
	p := start(t, front(`drain_linger = "1h"`), admins)
	c := p.connect()
	ended := p.drain()
	testkit.Until(t, "logins are refused", func() bool { return strings.HasPrefix(tryLogin(t.Context(), p.dsn("app")), "57P03") })
	testkit.WantError(t, p.Ready(), "shutting down")
	p.operator().value("PAUSE; RESUME") // and it does not keep the appliance
	c.send(query("SELECT pg_sleep(3600)"))
	p.awaitSleepers(1)
	c.cancel()
	c.collect(1).fails(t, "57014", "user request")
	c.close()
	testkit.Await(t, ended)
}

func TestLingeringEnds(t *testing.T) {
	t.Parallel()
	p := start(t, front(`drain_linger = "100ms"`))
	c := p.connect()
	testkit.Await(t, p.drain())
	c.until("EOF").fails(t, "57P01", "administrator command")
}
