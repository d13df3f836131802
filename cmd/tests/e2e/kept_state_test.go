package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// Its cluster is its own, because it needs many connections.
func TestMoreClientsThanThePoolHoldState(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}))
	const workers = 25
	for name, sql := range map[string]string{
		"advisory locks": "SELECT pg_advisory_lock(%d)", "held cursors": "DECLARE c CURSOR WITH HOLD FOR SELECT %d",
	} {
		p.inCase(name, func(t *testing.T, p *proxy) {
			for i := range workers {
				p.connect().value(fmt.Sprintf(sql, i))
			}
			p.awaitMetric(workers, pinnedClients)
			testkit.WantEqual(t, "another client", p.connect().value("SELECT 1"), "1")
		})
		p.awaitMetric(0, pinnedClients)
	}
	for name, sql := range map[string][2]string{
		"waiting for a session's lock":     {"SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"},
		"waiting for a transaction's lock": {"BEGIN; SELECT pg_advisory_xact_lock(1)", "COMMIT"},
	} {
		p.inCase(name, func(t *testing.T, p *proxy) {
			holder := p.connect()
			holder.value(sql[0])
			var waiters []*client
			for range workers {
				waiters = append(waiters, p.connect().send(query(sql[0]), query(sql[1])))
			}
			p.awaitBackends(workers, "wait_event = 'advisory'")
			testkit.WantEqual(t, "the holder's second connection", p.connect().value("SELECT 1"), "1")
			holder.value(sql[1])
			for _, c := range waiters {
				c.collect(2).value(t)
			}
		})
	}
}

func TestClientsQueueAtTheLimitOfPins(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 3", "max_pinned = 1"))
	first, second := p.connect(), p.connect()
	first.value("SELECT pg_advisory_lock(1)")
	second.send(query("SELECT pg_advisory_lock(2)"))
	testkit.Until(t, "the second is waiting", func() bool {
		return first.value("SELECT state FROM pg_stat_activity WHERE pid = "+second.id()) == "active"
	})
	testkit.WantEqual(t, "locks", p.inspect("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"), "0")
	first.value("SELECT pg_advisory_unlock(1)")
	second.collect(1).value(t)
	p.awaitMetric(1, pinnedClients)

	// A client may not wait with the pool's last connection.
	p.connect().value("BEGIN; SELECT now()")
	first.value("BEGIN; SELECT now()")
	first.query("SELECT pg_advisory_lock(3)").fails(t, "53300", "")
}

func TestLibrariesFollowTheirClient(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	_, dsn := p.configuredRole("SUPERUSER")
	const loaded = "SELECT count(*) > 0 FROM pg_settings WHERE name LIKE 'auto_explain.%'"
	byLoad := p.dial(dsn)
	byLoad.value("LOAD 'auto_explain'")
	for _, c := range []*client{byLoad, p.dial(dsn + "&options=-c%20session_preload_libraries%3Dauto_explain")} {
		p.terminate("pid = " + p.dial(dsn).value("SELECT "+realPID))
		p.awaitMetric(0, "pgtandem_server_connections")
		testkit.WantEqual(t, "the library on a new connection", c.value(loaded), "t")
	}
	testkit.WantEqual(t, "pinned clients", p.metric(pinnedClients), 0)
}

func TestComputedNamesInCodePinNobody(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(`CREATE FUNCTION put(k text, v text) RETURNS text ` + sqlBody("set_config('app.' || k, v, false)") + `;
		CREATE FUNCTION ask(q text) RETURNS SETOF int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY EXECUTE q; END'`)
	a, b := p.connect(), p.connect()
	a.value("SELECT put('tenant', 'one')")
	a.value("SELECT ask('SELECT 1')")
	const tenant = "SELECT coalesce(current_setting('app.tenant', true), '')"
	testkit.WantEqual(t, "another client", b.value(tenant), "")
	testkit.WantEqual(t, "its own client", a.value(tenant), "one")
	testkit.WantEqual(t, "pins", p.metric("pgtandem_pins_total"), 0)
}

func TestSequenceValuesFollowTheirClient(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id serial, n int); CREATE SEQUENCE other")
	p.same(func(connect func(...string) *client) {
		a, b := connect(), connect()
		a.value("ALTER SEQUENCE t_id_seq RESTART; ALTER SEQUENCE other RESTART 100")
		ask := func() {
			for _, c := range []*client{a, b} {
				for _, sql := range []string{"SELECT lastval()", "SELECT currval('t_id_seq')", "SELECT currval('other')", "SELECT currval(pg_get_serial_sequence('t', 'id'))"} {
					c.query(sql)
					c.queue(extended(sql)...).do(syncMsg)
				}
			}
		}
		for i := range 12 { // which makes the statements hot
			for _, draw := range []string{"INSERT INTO t (n) VALUES (%d)", "SELECT nextval('other'), %d", "INSERT INTO t (id) VALUES (%d)", "INSERT INTO t (n) VALUES (%d); SELECT 1/0"} {
				[]*client{a, b, a}[i%3].query(fmt.Sprintf(draw, i))
				ask()
			}
		}
		b.send(query("INSERT INTO t (n) VALUES (1)"), query("INSERT INTO t (n) VALUES (2)"), query("SELECT lastval()")).collect(3)
		a.query("DISCARD SEQUENCES")
		ask()
	})
}

func TestCurrvalIsNeverAnOlderValue(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(`CREATE SEQUENCE s; CREATE SEQUENCE s2; CREATE SEQUENCE strangers; CREATE TABLE t (id serial, n int);
		CREATE FUNCTION draw() RETURNS bigint ` + sqlBody("nextval('s')") + `; CREATE VIEW drawn AS SELECT nextval('s') n;
		CREATE DOMAIN counter AS int DEFAULT nextval('s'); CREATE TABLE by_domain (id serial, n counter);
		CREATE TABLE by_text (id serial, n int DEFAULT nextval('s'::text))`)
	p.same(func(connect func(...string) *client) {
		a, stranger := connect(), connect()
		a.value("ALTER SEQUENCE s RESTART; ALTER SEQUENCE s2 RESTART")
		for _, sql := range []string{
			"SELECT draw(), nextval('s2')", "INSERT INTO t (n) TABLE drawn", "INSERT INTO by_domain DEFAULT VALUES", "INSERT INTO by_text DEFAULT VALUES",
			"SELECT nextval('s'::text || '2')", "SELECT nextval('s2'), currval('s')", "SELECT nextval('s'), currval('s')",
		} {
			for _, step := range []string{"SELECT nextval('s'), nextval('s2')", sql, "SELECT currval('s'), currval('s2')"} {
				a.query(step)
				stranger.value("DO $$BEGIN PERFORM nextval('strangers'); END$$")
			}
		}
	})
}

func TestLastvalKeepsNoServerFromOthers(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id serial)")
	a, b := p.connect(), p.connect()
	a.query("SELECT lastval()").fails(t, "55000", "not yet defined")
	own := a.value("INSERT INTO t DEFAULT VALUES RETURNING id")
	p.awaitBackends(1, "usename = 'app' AND query LIKE '%lastval()%'") // the cheap question has sufficed
	b.value("BEGIN; INSERT INTO t DEFAULT VALUES; COMMIT")
	p.replaceConnections()
	testkit.WantEqual(t, "on a new connection", a.value("SELECT lastval()"), own)

	p.reconfigure(poolOfOne, database("keep_sequence_values = false"))
	a.value("INSERT INTO t DEFAULT VALUES")
	b.value("INSERT INTO t DEFAULT VALUES")
	a.query("SELECT lastval()").fails(t, "55000", "not yet defined")
}

func TestTempBuffersCanBeSet(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	const use = "BEGIN; CREATE TEMP TABLE scrap ON COMMIT DROP AS SELECT 1; COMMIT"
	p.same(func(connect func(...string) *client) {
		connect().query(use)
		queries("SET temp_buffers = '9MB'", use, "SHOW temp_buffers")(connect())
		queries(use, "SHOW temp_buffers")(connect("options=-c%20temp_buffers%3D10MB"))
		connect().query("SHOW temp_buffers")
	})
}

// Its cluster is its own, because it changes roles.
func TestARoleIsTheOneThatHasItsNameNow(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}), database("pool_size = 2"))
	_, dsn := p.configuredRole("SUPERUSER")
	a, b := p.dial(dsn), p.dial(dsn)
	a.value("CREATE ROLE clerk")
	a.value("SET ROLE clerk") // on the first server
	b.value("BEGIN; SELECT now()")
	a.value("RESET ROLE")
	b.value("COMMIT")
	for range 3 {
		a.value("SET ROLE clerk")
		a.value("BEGIN; SELECT now()") // so that b takes the other server
		b.value("RESET ROLE; ALTER ROLE clerk RENAME TO former; DROP ROLE former; CREATE ROLE clerk; SET ROLE clerk")
		a.value("COMMIT")
		testkit.WantEqual(t, "on either server", b.value("BEGIN; SELECT now(); SELECT current_user"), "clerk")
		b.value("COMMIT")
	}
}

// Its cluster is its own, because it drops a database.
func TestDropDatabaseSeesIdleClients(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{Replicas: 1}), `database "*" { cluster = "main" }`)
	p.inspect("ALTER ROLE app CREATEDB")
	owner := p.connect()
	enter := func(name string) *client {
		owner.value("CREATE DATABASE " + name)
		p.catchUp()
		c := p.dial(strings.Replace(p.dsn("app"), "/app?", "/"+name+"?", 1))
		c.value("CREATE TABLE t (); TABLE t")
		c.value("TABLE t")
		return c
	}
	idle := enter("busy")
	owner.query("DROP DATABASE busy").fails(t, "55006", "being accessed by other users")
	p.dial(p.dsn("other")).query("DROP DATABASE busy").fails(t, "42501", "must be owner")
	const force = "DROP DATABASE busy WITH (FORCE)"
	if p.cluster.Version < 13 {
		owner.query(force).fails(t, "42601", "syntax error")
		testkit.WantEqual(t, "a client of the database", idle.value("SELECT 'alive'"), "alive")
	} else {
		p.dial(p.dsn("other")).query(force).fails(t, "42501", "must be owner")
		owner.do(parse("", force), bind(""), syncMsg).value(t)
		owner.query("SELECT pg_cancel_backend(NULL); "+force).fails(t, "25001", "transaction block")
		idle.value("LISTEN news")
		owner.queue(extended(force)...).do(syncMsg).value(t)
		idle.until("EOF").fails(t, "57P01", "administrator command")
	}

	idle = enter("cleared")
	testkit.WantEqual(t, "clients ended", owner.value("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = 'cleared' AND backend_type = 'client backend'"), "1")
	idle.until("EOF").fails(t, "57P01", "administrator command")
	owner.value("DROP DATABASE cleared")

	enter("left_alone").close()
	owner.value("DROP DATABASE left_alone")
}

func TestOddStartsAreAnsweredAsByTheServer(t *testing.T) {
	t.Parallel()
	p := start(t)
	conn, err := net.Dial("tcp", p.Addrs()[0].String())
	testkit.Must(t, err)
	defer conn.Close()
	testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = conn.Write([]byte("X\x00\x00\x00\x04"))
	testkit.Must(t, err)
	answer, _ := io.ReadAll(conn) // a reset is as silent as a close
	testkit.WantEqual(t, "the answer to an early Terminate", string(answer), "")

	// Only protocol 3.2 has longer keys.
	testkit.WantEqual(t, "a long cancel key", len(p.connect("max_protocol_version=3.2").login.SecretKey) > 4, len(p.direct("max_protocol_version=3.2").login.SecretKey) > 4)

	p.same(func(connect func(...string) *client) {
		c := connect()
		c.write([]byte("S\x00\x00\x00\x05x"))
		c.collect(1)
		c.query("SELECT 1")
	})
}
