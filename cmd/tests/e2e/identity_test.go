package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// id returns the process id of the client's cancel key.
func (c *client) id() string { return strconv.FormatUint(uint64(c.login.PID), 10) }

// awaitSleepers waits until n of the database's backends are in pg_sleep, on all nodes together.
func (p *proxy) awaitSleepers(n int) {
	p.t.Helper()
	testkit.Eventually(p.t, func() error {
		found := 0
		for _, node := range p.cluster.Nodes {
			rows, err := node.Query(p.t.Context(), "postgres", "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = '"+p.dbname+"'")
			testkit.Must(p.t, err)
			found += len(rows)
		}
		return testkit.Equal("backends in pg_sleep", found, n)
	})
}

func TestAClientHasOneProcessID(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, database("pool_size = 1"))
	a, b := p.connect(), p.connect()
	p.reachReplica(a, whichNode)
	for _, c := range []*client{a, b} {
		c.value("PREPARE by_sql AS SELECT pg_backend_pid()")
		c.do(parse("by_protocol", "SELECT pg_backend_pid()"), syncMsg).value(t)
	}
	for range 10 { // which makes the statements hot
		for _, c := range []*client{a, b} {
			for _, sql := range []string{
				"SELECT pg_backend_pid()", "/* pgtandem: primary */ SELECT pg_catalog.pg_backend_pid() + 0", "SELECT * FROM pg_backend_pid()", "EXECUTE by_sql",
				"BEGIN; SELECT now(); SELECT pg_backend_pid(); COMMIT", "SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid()",
				"BEGIN; DECLARE c CURSOR FOR SELECT pg_backend_pid(); FETCH c; COMMIT",
				"SELECT pg_advisory_xact_lock(1); SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
			} {
				testkit.MustEqual(t, sql, c.value(sql), c.id())
			}
			testkit.MustEqual(t, "a prepared statement", c.do(bind("by_protocol"), execute, syncMsg).value(t), c.id())
			testkit.MustEqual(t, "an unnamed one", c.queue(extended("SELECT pg_backend_pid()")...).do(syncMsg).value(t), c.id())
		}
	}
	testkit.WantEqual(t, "pinned clients", p.metric(pinnedClients), 0)

	a.value("SET pgtandem.process_ids = server")
	testkit.WantEqual(t, "the server's own view", a.value("SELECT pg_backend_pid() = "+realPID), "t")
}

func TestRewrittenStatementsLookUnchanged(t *testing.T) {
	t.Parallel()
	both := func(sqls ...string) func(*client) {
		return func(c *client) {
			for _, sql := range sqls {
				c.query(sql)
				c.do(parse("", sql), describe(""), bind(""), execute, syncMsg)
			}
		}
	}
	withTimeout, byName := "pg_terminate_backend(0, 1)", "pg_terminate_backend(pid => 1)"
	if shared.Version < 14 { // where its one argument has no name
		withTimeout, byName = "pg_terminate_backend(0)", "pg_terminate_backend(1)"
	}
	playAll(t, []script{
		{"columns", both(
			"SELECT pg_backend_pid(), pg_backend_pid()::text, pg_cancel_backend(0), "+withTimeout+", pg_blocking_pids(0) LIMIT 0",
			"SELECT * FROM pg_stat_activity LIMIT 0", "SELECT * FROM pg_catalog.pg_locks l LIMIT 0", "TABLE pg_stat_ssl LIMIT 0",
			"SELECT pg_locks.pid, pg_catalog.pg_stat_activity.query FROM pg_locks JOIN pg_catalog.pg_stat_activity USING (pid) LIMIT 0",
			"SELECT pg_listening_channels()", "SELECT * FROM pg_listening_channels() AS l (name)")},
		{"values", both(
			"SELECT pg_cancel_backend(NULL), pg_blocking_pids(NULL), pg_blocking_pids(pg_backend_pid())",
			"SELECT pg_cancel_backend(1)", "SELECT pg_terminate_backend(unnest(ARRAY[1]))", "SELECT "+byName,
			"SELECT state, query, usename, backend_type FROM pg_stat_activity WHERE pid = pg_backend_pid()",
			"SELECT 'pg_backend_pid()', 1 AS pg_locks -- pg_stat_activity",
			"WITH pg_locks AS (SELECT 1 AS pid) SELECT * FROM pg_locks")},
		{"errors", both(
			"SELECT pg_backend_pid(), 'é', nothing", "SELECT nothing FROM pg_stat_activity", "SELECT pid FROM pg_locks WHERE nothing",
			"SELECT pg_cancel_backend(nothing)", "SELECT pg_backend_pid(1)", "SELECT pg_cancel_backend('x')")},
		{"definitions", queries(
			"BEGIN; CREATE VIEW v AS SELECT pg_backend_pid(), pid FROM pg_locks; SELECT pg_get_viewdef('v'); ROLLBACK",
			"BEGIN; CREATE TABLE d (n int DEFAULT pg_backend_pid()); SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef; ROLLBACK")},
		{"channels", queries(`LISTEN one`, `LISTEN "Twö"`, "SELECT pg_listening_channels() ORDER BY 1", "BEGIN", "UNLISTEN one", "SELECT * FROM pg_listening_channels() ORDER BY 1",
			"COMMIT", "SELECT count(*) FROM pg_listening_channels()", "UNLISTEN *", "SELECT pg_listening_channels()")},
	})
}

func TestASignalHitsItsClient(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, database("pool_size = 3"))
	p.setup("CREATE TABLE t (who text)")
	const insert = "INSERT INTO t SELECT '%s' FROM pg_sleep(3600)"
	p.inCase("not the client that has its server now", func(t *testing.T, p *proxy) {
		a, stranger, b := p.connect(), p.connect(), p.connect()
		saved := a.value("/* pgtandem: primary */ SELECT pg_backend_pid()")
		stranger.send(query(fmt.Sprintf(insert, "stranger")))
		p.awaitSleepers(1)
		a.send(query(fmt.Sprintf(insert, "a")))
		p.awaitSleepers(2)
		b.queue(extended("SELECT pg_cancel_backend($1)", saved)...).do(syncMsg).expect(t, "ParseComplete", "BindComplete", "Row t", "Complete", "Ready I")
		a.collect(1).fails(t, "57014", "user request")
		p.awaitSleepers(1)
		testkit.WantEqual(t, "by a column", b.value("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query LIKE 'INSERT%stranger%'"), "t")
		stranger.collect(1).fails(t, "57014", "user request")
		testkit.WantEqual(t, "rows", p.inspect("SELECT count(*) FROM t"), "0")
	})
	p.inCase("a read on a replica", func(t *testing.T, p *proxy) {
		a, b := p.connect(), p.connect()
		p.reachReplica(a, whichNode)
		a.send(query("SELECT pg_sleep(3600)"))
		p.awaitSleepers(1)
		testkit.WantEqual(t, "its row", b.value("SELECT state, query FROM pg_stat_activity WHERE pid = "+a.id()), "active|SELECT pg_sleep(3600)")
		b.value("SELECT pg_terminate_backend(" + a.id() + ")")
		a.until("EOF").fails(t, "57P01", "administrator command")
		p.awaitSleepers(0)
	})
	for name, work := range map[string]messages{
		"a pipeline":                  {query("INSERT INTO t SELECT 'first' FROM pg_sleep(3600)"), query("INSERT INTO t VALUES ('second')")},
		"code that outlives a cancel": {query("DO $$BEGIN LOOP BEGIN PERFORM pg_sleep(3600); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END$$")},
	} {
		p.inCase(name, func(t *testing.T, p *proxy) {
			a, b := p.connect(), p.connect()
			a.value("INSERT INTO t VALUES ('second'); DELETE FROM t; SELECT pg_advisory_lock(5)")
			a.send(work...)
			p.awaitSleepers(1)
			b.value("SELECT pg_terminate_backend(" + a.id() + ")")
			testkit.WantEqual(t, "its lock is free, and its rows", b.value("SELECT pg_try_advisory_xact_lock(5), count(*) FROM t"), "t|0")
			a.until("EOF").fails(t, "57P01", "administrator command")
		})
	}
	p.inCase("an idle client", func(t *testing.T, p *proxy) {
		a, b := p.connect(), p.connect()
		b.value("SELECT pg_cancel_backend(" + a.id() + ")")
		testkit.WantEqual(t, "after a cancel", a.value("SELECT 1"), "1")
		b.value("SELECT pg_terminate_backend(" + a.id() + ")")
		a.until("EOF").fails(t, "57P01", "administrator command")
		testkit.Until(t, "it has no row", func() bool { return b.value("SELECT count(*) FROM pg_stat_activity WHERE pid = "+a.id()) == "0" })
		b.query("SELECT pg_terminate_backend("+a.id()+")").expect(t, "Columns", "WARNING 01000", "Row f", "Complete", "Ready I")
	})
	p.inCase("a real id", func(t *testing.T, p *proxy) {
		a, b := p.connect(), p.connect()
		a.send(query("/* pgtandem: primary */ SELECT pg_sleep(3600)"))
		p.awaitSleepers(1)
		b.value("SELECT pg_terminate_backend(" + p.inspect("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()") + ")")
		a.until("EOF").fails(t, "57P01", "administrator command")
		p.awaitSleepers(0)
	})
	p.inCase("who blocks whom", func(t *testing.T, p *proxy) {
		holder, waiter, b := p.connect(), p.connect(), p.connect()
		holder.value("BEGIN; LOCK t")
		waiter.send(query("DELETE FROM t"))
		p.awaitBackends(1, "wait_event_type = 'Lock'")
		testkit.WantEqual(t, "blockers", b.value("SELECT pg_blocking_pids("+waiter.id()+")"), "{"+holder.id()+"}")
		b.value("SELECT pg_terminate_backend(unnest(pg_blocking_pids(pid))) FROM pg_locks WHERE NOT granted AND pid = " + waiter.id())
		holder.until("EOF").fails(t, "57P01", "administrator command")
		waiter.collect(1).expect(t, "Complete DELETE", "Ready I")
	})
}

func TestActivityShowsEachClientOnce(t *testing.T) {
	t.Parallel()
	p := start(t) // with room for all the transactions, which begin on the primary whenever the replicas are late
	watcher := p.connect("application_name=watcher")
	const sql = `SELECT string_agg(concat_ws(':', application_name, state, left(query, 13)), ', ' ORDER BY application_name)
		FROM pg_stat_activity WHERE datname = current_database() AND usename = 'app'`
	watcher.do(parse("rows", sql), syncMsg).value(t)
	rows := func() string { return watcher.do(bind("rows"), execute, syncMsg).value(t) }
	const own = "watcher:active:SELECT string"
	testkit.WantEqual(t, "alone", rows(), own)

	p.connect("application_name=a").value("SELECT 1 + 1")
	p.connect("application_name=b").value("BEGIN; SELECT 2")
	p.connect("application_name=c").value("BEGIN; LISTEN x")
	failed := p.connect("application_name=d")
	failed.value("BEGIN")
	failed.query("SELECT 1/0").fails(t, "22012", "zero")
	testkit.WantEqual(t, "with others", rows(), "a:idle:SELECT 1 + 1, b:idle in transaction:BEGIN; SELECT, c:idle in transaction:BEGIN; LISTEN, "+
		"d:idle in transaction (aborted):SELECT 1/0, "+own)
}

// Its cluster is its own, because it changes roles and who may call functions.
func TestAUserSeesAndSignalsNoMoreThanDirectly(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}))
	users := map[string]string{"peer": "LOGIN", "member": "LOGIN", "signaller": "LOGIN", "reader": "LOGIN", "boss": "SUPERUSER", "target": "LOGIN"}
	var blocks []string
	for name, options := range users {
		users[name] = p.newRole(name, options)
		blocks = append(blocks, fmt.Sprintf("user %q { password = \"secret\" }\n", users[name]))
	}
	p.inspect(fmt.Sprintf("GRANT %s TO %s; GRANT pg_signal_backend TO %s; GRANT pg_read_all_stats TO %s; GRANT %s TO %s",
		users["target"], users["member"], users["signaller"], users["reader"], users["peer"], users["boss"]))
	p.reconfigure(blocks...)
	through := func(name string) *client { return p.dial(p.urlOf(users[name], "secret")) }
	directly := func(name string) *client {
		return p.dial(fmt.Sprintf("postgres://%s:secret@%s/%s?sslmode=disable", users[name], p.cluster.Nodes[0].Address(), p.dbname))
	}

	// try returns what a caller learns of a target, and whether that lives on.
	try := func(connect func(string) *client, caller, first, target, state string) string {
		c, other := connect(caller), connect(target)
		defer c.close()
		defer other.close()
		c.value(first)
		other.value(state + "SELECT 'the secret'")
		seen := c.query("SELECT usename, state, query, client_port IS NULL, backend_start IS NULL, query_start IS NULL FROM pg_stat_activity WHERE pid = " + other.id())
		seen = append(seen, c.query("SELECT pg_cancel_backend("+other.id()+")")...)
		answer := c.query("SELECT pg_terminate_backend(" + other.id() + ")")
		if len(answer.with("Row t")) > 0 {
			other.until("EOF").fails(t, "57P01", "administrator command")
		} else {
			other.value("SELECT 1")
		}
		return append(seen, answer...).String()
	}
	compare := func() {
		for _, caller := range [][2]string{{"peer"}, {"member"}, {"signaller"}, {"reader"}, {"target"}, {"boss"}, {"boss", "SET ROLE " + users["peer"]}} {
			for _, target := range []string{"target", "boss"} {
				for _, state := range []string{"", "BEGIN; SELECT now(); "} {
					what := fmt.Sprint(caller, " on ", target, " ", state)
					testkit.WantEqual(t, what, try(through, caller[0], caller[1], target, state), try(directly, caller[0], caller[1], target, state))
				}
			}
		}
	}
	compare()

	// The statement's text and the settings that carry our answers are the caller's to read.
	peer, target := through("peer"), through("target")
	target.value("SELECT 'the secret'")
	for _, sql := range []string{
		"SELECT count(*) FROM pg_stat_activity WHERE current_query() ~ ('the ' || 'secret')",
		"SELECT count(*) FROM pg_stat_activity WHERE current_setting('pgtandem.answer_clients', true) ~ ('the ' || 'secret')",
	} {
		testkit.WantEqual(t, sql, peer.value(sql), "0")
		testkit.WantEqual(t, "prepared: "+sql, peer.queue(extended(sql)...).do(syncMsg).value(t), "0")
	}
	// A warning that looks like the report of a signal is only a warning.
	p.inspect("CREATE FUNCTION hidden(int) RETURNS bool LANGUAGE sql AS $$SELECT pg_terminate_backend($1)$$")
	forged := peer.query("SELECT pg_cancel_backend(NULL), hidden(-" + target.id() + "), pg_terminate_backend(-" + target.id() + ")")
	testkit.WantEqual(t, "warnings", len(forged.with("WARNING")), 2)
	testkit.WantEqual(t, "the target", target.value("SELECT 'alive'"), "alive")

	p.inspect("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC; REVOKE " + users["target"] + " FROM " + users["member"])
	compare()
}

func TestCodeThatKnowsTheRealIDPinsThoseWhoAsk(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup("CREATE TABLE jobs (worker int DEFAULT pg_backend_pid())")
	c := p.connect()
	stored := c.value("INSERT INTO jobs DEFAULT VALUES RETURNING worker = pg_backend_pid(), worker")
	testkit.WantEqual(t, "both agree", strings.HasPrefix(stored, "t|"), true)
	p.awaitMetric(1, pinnedClients, pinReason("process_id"))
	testkit.WantEqual(t, "later", "t|"+c.value("SELECT pg_backend_pid()"), stored)
}
