package e2e

import (
	"fmt"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	atPrimary = "primary"
	atReplica = "replica"
)

// replicasAlways leaves it to the statement where it runs, however busy the cluster is.
var replicasAlways = database(`consistency = "eventual"`) + block(`cluster "main"`, `max_lag = "0"`)

// roleIn names the node whose port is the last column of a row.
func (p *proxy) roleIn(row string) string {
	switch name := p.nodeAt(row[strings.LastIndexByte(row, '|')+1:]); name {
	case "a":
		return atPrimary
	case "b", "c":
		return atReplica
	default:
		return name
	}
}

// ranAt checks the role of the node that runs sql, whose last column must be
// its port, and returns the other columns.
func (p *proxy) ranAt(role string, c *client, sql string) string {
	p.t.Helper()
	row := c.value(sql)
	testkit.MustEqual(p.t, "node of "+sql, p.roleIn(row), role)
	return row[:max(0, strings.LastIndexByte(row, '|'))]
}

// reachReplica repeats sql until a replica runs it.
func (p *proxy) reachReplica(c *client, sql string) {
	p.t.Helper()
	testkit.Eventually(p.t, func() error { return testkit.Equal("node of "+sql, p.roleIn(c.value(sql)), atReplica) })
}

// routedFor counts the turns that were routed for a reason.
func (p *proxy) routedFor(reason string) int {
	p.t.Helper()
	return p.metric("pgtandem_routes_total", fmt.Sprintf("reason=%q", reason))
}

// inCase runs a subtest with a view of the proxy whose failures are the subtest's.
func (p *proxy) inCase(name string, test func(t *testing.T, p *proxy)) {
	p.t.Run(name, func(t *testing.T) {
		view := *p
		view.t, view.clients = t, nil
		defer func() {
			for _, c := range view.clients {
				c.close()
			}
		}()
		test(t, &view)
	})
}

func TestStatementsAreRoutedForAReason(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways)
	p.setup(`CREATE TABLE t AS SELECT 1 AS id; CREATE UNLOGGED TABLE loose AS SELECT 1 AS id; CREATE SEQUENCE s;
		CREATE TABLE log (id int);
		CREATE FUNCTION note() RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (1) RETURNING id';
		CREATE VIEW noting AS SELECT note() AS id; CREATE VIEW outermost AS SELECT * FROM noting;
		CREATE VIEW over_loose AS SELECT * FROM loose; CREATE VIEW locking AS SELECT * FROM t FOR SHARE;
		CREATE FUNCTION twice(n int) RETURNS int IMMUTABLE ` + sqlBody("2 * n") + `;
		CREATE FUNCTION in_standby() RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN pg_is_in_recovery(); END';
		CREATE FUNCTION plus(a int, b int) RETURNS int LANGUAGE sql AS 'INSERT INTO log VALUES (a) RETURNING a + b';
		CREATE AGGREGATE total(int) (SFUNC = plus, STYPE = int, INITCOND = '0');
		CREATE FUNCTION ticket(n bigint DEFAULT nextval('s')) RETURNS bigint IMMUTABLE ` + sqlBody("n") + `;
		CREATE TABLE parts (id int) PARTITION BY LIST (id); CREATE UNLOGGED TABLE part PARTITION OF parts DEFAULT;
		CREATE TABLE guarded AS SELECT 1 AS id; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY free ON guarded USING (pg_try_advisory_xact_lock(id))`)
	p.reachReplica(p.connect(), whichNode+" FROM t")
	// Without a reason, any will do that means the primary at the first attempt.
	for _, test := range []struct{ sql, reason string }{
		{"SELECT twice(id) FROM t", "read"},
		{"SELECT extract(year FROM current_date), 'a' SIMILAR TO 'b' FROM t", "read"},
		{"TABLE t; VALUES ('FOR UPDATE'), ($$nextval('s')$$) -- DELETE", "read"},
		{"WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 3) SELECT random() FROM r", "read"},
		{"SELECT '/* pgtandem: primary */'", "read"},
		{"SELECT * FROM t FOR NO KEY UPDATE OF t SKIP LOCKED", "write"},
		{"SELECT 1 WHERE EXISTS (SELECT FROM (SELECT FROM t FOR SHARE) x)", "write"},
		{"WITH u AS (UPDATE t SET id = id RETURNING id) SELECT * FROM u", "write"},
		{"COPY (WITH u AS (DELETE FROM log RETURNING id) TABLE u) TO STDOUT", "write"},
		{"SELECT 1; INSERT INTO log VALUES (1)", "write"},
		{"SELECT nextval('s')", "write"},
		{"SELECT note()", ""},
		{"SELECT * FROM outermost", ""},
		{"SELECT * FROM locking", ""},
		{"SELECT total(id) FROM t", ""},
		{"SELECT ticket()", ""},
		{"SELECT * FROM guarded", ""},
		{"SELECT in_standby()", ""},
		{"SELECT pg_advisory_xact_lock(1)", ""},
		{"SELECT pg_notify('c', '')", ""},
		{"SELECT txid_current()", ""},
		{"SELECT current_setting('transaction_read_only')", ""},
		{"SELECT setting FROM pg_settings WHERE name = 'in_hot_standby'", ""},
		{"SELECT query_to_xml('SELECT note()', true, true, '')", ""},
		{"SELECT set_config('app.x', random()::text, false)", "session_state"},
		{"SELECT * FROM loose", "primary_relation"},
		{"SELECT * FROM over_loose", "primary_relation"},
		{"SELECT * FROM parts", "primary_relation"},
		{"SELECT last_value FROM s", "primary_relation"},
		{"SELECT count(*) FROM pg_stat_activity", "node_local"},
		{"DO 'BEGIN END'", "utility"},
		{"BEGIN; SELECT now(); COMMIT", "transaction"},
		{"/* pgtandem: primary */ SELECT 1", "hint"},
		{"/* pgtandem: replica */ INSERT INTO log VALUES (1)", "write"},
		{"SELECT " + strings.Repeat("(", 3000) + "1" + strings.Repeat(")", 3000), "unparsed"},
	} {
		p.inCase(test.sql[:min(len(test.sql), 60)], func(t *testing.T, p *proxy) {
			c := p.connect()
			counts := func() [2]int {
				if test.reason == "" {
					return [2]int{p.metric("pgtandem_routes_total", `target="primary"`), p.routedFor("retry")}
				}
				return [2]int{p.routedFor(test.reason), p.routedFor("retry")}
			}
			want := counts()
			want[0] += 2
			c.value(test.sql)
			if strings.Contains(test.sql, ";") {
				c.value(test.sql)
			} else {
				c.queue(extended(test.sql)...).do(syncMsg).value(t)
			}
			testkit.MustEqual(t, "turns for reason "+test.reason+", and retries", counts(), want)
		})
	}

	p.inCase("a write behind a read before one Sync", func(t *testing.T, p *proxy) {
		got := p.connect().queue(extended(whichNode)...).queue(extended("INSERT INTO log VALUES (2)")...).do(syncMsg)
		testkit.MustEqual(t, "node", p.roleIn(got.value(t)), atPrimary)
	})
	p.inCase("a write behind a read and a Flush", func(t *testing.T, p *proxy) {
		c := p.connect()
		c.queue(extended("SELECT * FROM t")...).send(flushMsg).until("Complete")
		c.queue(extended("INSERT INTO log VALUES (3)")...).do(syncMsg).value(t)
	})
	p.inCase("a temporary table takes the name of a table", func(t *testing.T, p *proxy) {
		const read = "SELECT id, inet_server_port() FROM t"
		c := p.connect()
		testkit.MustEqual(t, "before", p.ranAt(atReplica, c, read), "1")
		c.value("CREATE TEMP TABLE t AS SELECT 2 AS id")
		testkit.MustEqual(t, "hidden", p.ranAt(atPrimary, c, read), "2")
		testkit.MustEqual(t, "for others", p.connect().value("SELECT id FROM t"), "1")
		c.value("DROP TABLE t")
		p.reachReplica(c, read)
		c.value("DROP TABLE t CASCADE")
		c.value("CREATE TEMP TABLE t AS SELECT 3 AS id")
		testkit.MustEqual(t, "replaced", p.ranAt(atPrimary, c, read), "3")
	})
}

func TestAReadThatAReplicaRefusesRunsAgain(t *testing.T) {
	t.Parallel()
	testkit.Eventually(t, func() error { return playRefusedReads(t) })
}

// playRefusedReads returns an error if a replica's refusal reached the client
// behind its notice. A notice is held back only briefly, so that is the right
// answer when a busy machine stops the replica between the two.
func playRefusedReads(t *testing.T) error {
	tooSlow := func(got transcript) bool { return len(got.with("NOTICE")) > 0 && len(got.with("ERROR 25006")) > 0 }
	p := start(t, replicasAlways, database(`catalog_refresh = "1h"`))
	const read = "SELECT f(), inet_server_port()"
	p.setup(`CREATE TABLE log (id int); CREATE TABLE t AS SELECT 1 AS id; CREATE FUNCTION f() RETURNS int STABLE LANGUAGE sql AS $$SELECT 1$$`)
	c := p.connect()
	p.reachReplica(c, read)
	p.reachReplica(c, whichNode+" FROM t")
	c.do(parse("s", read), syncMsg).value(t)
	p.setup(`CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE plpgsql AS $$
		BEGIN RAISE NOTICE 'called'; INSERT INTO log VALUES (1); RETURN 2; END $$; ALTER TABLE t SET UNLOGGED`)

	got := c.send(bind("s"), execute, syncMsg).queue(extended("SELECT 7")...).send(syncMsg).collect(2)
	if tooSlow(got) {
		return fmt.Errorf("the read did not run again:\n%v", got)
	}
	got.expect(t,
		"BindComplete", "NOTICE", "Row 2|", "Complete", "Ready I", "ParseComplete", "BindComplete", "Row 7", "Complete", "Ready I")
	testkit.MustEqual(t, "retries", p.routedFor("retry"), 1)
	got = c.query("SELECT 0; " + read)
	if tooSlow(got) {
		return fmt.Errorf("the read did not run again:\n%v", got)
	}
	got.expect(t, "Columns", "Row 0", "Complete", "Columns", "NOTICE", "Row 2|", "Complete", "Ready I")
	p.ranAt(atPrimary, c, whichNode+" FROM t")
	c.value("BEGIN READ ONLY")
	c.query(read).fails(t, "25006", "read-only")
	c.value("ROLLBACK")
	testkit.MustEqual(t, "writes", p.inspect("SELECT count(*) FROM log"), "2")
	return nil
}

func TestRouteOverrides(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, database(`route = "primary"`), `user "app" { route = "auto" }`)
	c := p.connect()
	p.reachReplica(c, whichNode)

	for _, sql := range []string{"/* pgtandem: primary */ " + whichNode, whichNode + " /*pgtandem:primary*/"} {
		p.ranAt(atPrimary, c, sql)
		c.do(parse("", sql), syncMsg).value(t)
		testkit.MustEqual(t, "prepared", p.roleIn(c.do(bind(""), execute, syncMsg).value(t)), atPrimary)
		p.ranAt(atReplica, c, whichNode)
	}
	for _, step := range []struct{ sql, role string }{
		{"/* pgtandem: primary */ BEGIN READ ONLY", atPrimary},
		{"COMMIT", atReplica},
		{"SET pgtandem.route = 'primary'", atPrimary},
		{"RESET pgtandem.route", atReplica},
		{"BEGIN; SET pgtandem.route = 'primary'; ROLLBACK", atReplica},
		{"BEGIN READ ONLY", atReplica},
		{"SET LOCAL pgtandem.route = 'primary'", atPrimary},
		{"COMMIT", atReplica},
		{"SELECT set_config('pgtandem.route', 'primary', false)", atPrimary},
		{"DISCARD ALL", atReplica},
	} {
		c.value(step.sql)
		testkit.MustEqual(t, "after "+step.sql, p.roleIn(c.value(whichNode)), step.role)
	}
	if got := c.query("SET pgtandem.route = primry"); !strings.Contains(got.String(), "primry") {
		t.Errorf("no word of a misspelt route:\n%v", got)
	}

	c = p.connect("options=-c%20pgtandem.route%3Dprimary")
	p.ranAt(atPrimary, c, whichNode)
	c.value("SET pgtandem.route = auto")
	p.ranAt(atReplica, c, whichNode)
	c.value("RESET ALL")
	p.ranAt(atPrimary, c, whichNode)

	other := p.dial(p.dsn(sandbox.OtherUser))
	p.ranAt(atPrimary, other, whichNode)
	testkit.MustEqual(t, "turns that were configured", p.routedFor("configured") > 0, true)
}

func TestReadOnlyTransactionsMove(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"read_only", "each_read"} {
		t.Run(policy, func(t *testing.T) { moveReadOnlyTransactions(t, policy) })
	}
}

func moveReadOnlyTransactions(t *testing.T, policy string) {
	t.Helper()
	t.Parallel()
	p := start(t, database(fmt.Sprintf("replica_transactions = %q", policy)), replicasAlways)
	p.setup("CREATE TABLE t AS SELECT generate_series(1, 3) AS id; CREATE UNLOGGED TABLE loose AS SELECT 1 AS id")
	p.reachReplica(p.connect(), whichNode+" FROM t")
	const state = `SELECT current_setting('work_mem'), current_setting('app.tenant'), current_setting('TimeZone'), inet_server_port() FROM `

	p.inCase("with local settings and savepoints", func(t *testing.T, p *proxy) {
		c := p.connect()
		c.value("BEGIN READ ONLY")
		c.value("SET LOCAL work_mem = '5MB'")
		c.queue(extended("SELECT set_config('app.tenant', $1, true)", "it's")...).do(syncMsg).value(t)
		c.value("SET LOCAL TIME ZONE 'Asia/Tokyo'; SAVEPOINT one")
		c.value("SELECT set_config('app.tenant', 'inner', true)")
		testkit.MustEqual(t, "before", p.ranAt(atReplica, c, state+"t"), "5MB|inner|Asia/Tokyo")
		c.query(state+"loose").expect(t, "Columns", "Row 5MB|inner|Asia/Tokyo|", "Complete", "Ready T")
		c.value("ROLLBACK TO one")
		testkit.MustEqual(t, "rolled back", p.ranAt(atPrimary, c, state+"t"), "5MB|it's|Asia/Tokyo")
		c.query("DELETE FROM t").fails(t, "25006", "read-only")
		c.value("ROLLBACK")
		testkit.MustEqual(t, "afterwards", c.value("SHOW work_mem"), "4MB")
	})
	p.inCase("after a failed SET LOCAL", func(t *testing.T, p *proxy) {
		c := p.connect()
		c.value("BEGIN READ ONLY; SET LOCAL app.tenant = 'a'; SAVEPOINT one")
		c.query("SET LOCAL work_mem = 'plenty'").fails(t, "22023", "plenty")
		c.value("ROLLBACK TO one")
		before := p.ranAt(atReplica, c, state+"t")
		testkit.MustEqual(t, "moved", p.ranAt(atPrimary, c, state+"loose"), before)
		c.query("RELEASE one; COMMIT").expect(t, "Complete RELEASE", "Complete COMMIT", "Ready I")
	})

	// Each runs in a read-only transaction, and again in one that then needs the primary.
	for name, steps := range map[string][]string{
		"a savepoint that an error skipped":  {"SAVEPOINT a", "SELECT 1/0; SAVEPOINT b; SET LOCAL work_mem = '6MB'", "ROLLBACK TO a"},
		"a savepoint before an error":        {"SET LOCAL work_mem = '6MB'; SAVEPOINT a; SELECT 1/0", "ROLLBACK TO a"},
		"a rollback to no savepoint":         {"SAVEPOINT a", "ROLLBACK TO b", "ROLLBACK TO a"},
		"savepoints of one name":             {"SAVEPOINT a", "SET LOCAL work_mem = '6MB'", "SAVEPOINT a", "RELEASE a", "ROLLBACK TO a"},
		"a setting computed from itself":     {"SET LOCAL app.n = 1", "SELECT set_config('app.n', current_setting('app.n') || '1', true)"},
		"a setting for the session":          {"SELECT 1 FROM t", "SET work_mem = '7MB'"},
		"a warning":                          {"BEGIN", "SELECT 1 FROM t"},
		"a statement prepared in SQL":        {"SELECT 1 FROM t", "PREPARE q AS SELECT 1", "EXECUTE q"},
		"a chain":                            {"SELECT 1 FROM t", "COMMIT AND CHAIN"},
		"read write before the first query":  {"SET TRANSACTION READ WRITE", "DELETE FROM t WHERE false"},
		"read write after the first query":   {"SELECT 1 FROM t", "SET TRANSACTION READ WRITE"},
		"serializable before any query":      {"SET LOCAL work_mem = '6MB'", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"},
		"an isolation level that comes late": {"SELECT 1 FROM t", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"},
		"a write in a failed transaction":    {"SELECT 1/0", "DELETE FROM t"},
		"a write behind the commit":          {"SELECT 1 FROM t", "COMMIT; DELETE FROM t WHERE false"},
		"a write behind the rollback":        {"SELECT 1/0", "ROLLBACK; DELETE FROM t WHERE false"},
		"a notification":                     {"SELECT 1 FROM t", "NOTIFY c"},
	} {
		p.inCase(name, func(_ *testing.T, p *proxy) {
			p.same(func(connect func(...string) *client) {
				c := connect()
				c.query("BEGIN READ ONLY")
				for _, sql := range steps {
					c.query(sql)
				}
				c.query("SELECT current_setting('work_mem'), nullif(current_setting('app.n', true), '') FROM loose")
				c.query("COMMIT")
				c.query("SHOW work_mem")
			})
		})
	}

	p.inCase("a computed setting keeps its value", func(t *testing.T, p *proxy) {
		c := p.connect()
		c.value("BEGIN READ ONLY")
		want := c.value("SELECT set_config('app.request', random()::text, true)")
		testkit.MustEqual(t, "value", c.value("SELECT current_setting('app.request') FROM loose"), want)
	})

	for name, anchor := range map[string]messages{
		"a snapshot": {query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; TABLE t")},
		"a cursor":   {query("BEGIN READ ONLY; DECLARE k CURSOR FOR TABLE t")},
	} {
		p.inCase("not with "+name, func(t *testing.T, p *proxy) {
			c := p.connect("pgtandem.replica_transactions=read_only")
			c.do(anchor...).value(t)
			p.ranAt(atReplica, c, "SAVEPOINT one; "+whichNode)
			got := c.query("TABLE loose")
			got.fails(t, "0A000", "cannot leave a replica")
			got.expect(t, "ERROR", "Ready E")
			c.value("ROLLBACK TO one")
			c.query("DELETE FROM t").fails(t, "25006", "read-only")
			c.value("ROLLBACK")
			testkit.MustEqual(t, "afterwards", c.value("TABLE loose"), "1")
		})
	}
}

func TestReplicaTransactionPolicies(t *testing.T) {
	t.Parallel()
	begins := []string{"BEGIN READ ONLY", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN READ ONLY ISOLATION LEVEL SERIALIZABLE"}
	for policy, onReplicas := range map[string]int{"none": 0, "read_only": 1, "until_write": 2, "each_read": 2} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			p := start(t, replicasAlways, database(fmt.Sprintf("replica_transactions = %q", policy)))
			p.setup("CREATE TABLE t (id int)")
			c := p.connect()
			p.reachReplica(c, "SELECT count(*), inet_server_port() FROM t")
			for i, begin := range begins {
				want := atPrimary
				if i < onReplicas {
					want = atReplica
				}
				c.value(begin)
				testkit.MustEqual(t, "node after "+begin, p.roleIn(c.value(whichNode)), want)
				c.value("COMMIT")
			}
			for _, end := range []string{"ROLLBACK", "COMMIT"} {
				c.value("BEGIN")
				c.value("SET LOCAL app.id = 5")
				c.value("TABLE t")
				testkit.MustEqual(t, "read only", c.value("SHOW transaction_read_only"), "off")
				c.value("SAVEPOINT one")
				c.value("INSERT INTO t VALUES (current_setting('app.id')::int)")
				testkit.MustEqual(t, "own write", p.ranAt(atPrimary, c, "SELECT sum(id), inet_server_port() FROM t"), "5")
				c.value("RELEASE one; " + end)
			}
			testkit.MustEqual(t, "committed", p.inspect("SELECT sum(id) FROM t"), "5")
		})
	}
}

func TestBeginOnABusyPoolKeepsItsMode(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, database("pool_size = 1"))
	const mode = "SELECT current_setting('transaction_isolation'), current_setting('transaction_read_only'), inet_server_port()"
	for begin, want := range map[string]string{
		"BEGIN READ WRITE": "read committed|off",
		"START TRANSACTION ISOLATION LEVEL SERIALIZABLE": "serializable|on",
		"BEGIN ISOLATION LEVEL SERIALIZABLE READ WRITE":  "serializable|off",
	} {
		holder, c := p.connect(), p.connect("default_transaction_read_only=on")
		p.ranAt(atPrimary, holder, "BEGIN; /* pgtandem: primary */ "+whichNode)
		c.send(query(begin), query(mode))
		p.awaitMetric(1, "pgtandem_queued_requests")
		holder.value("COMMIT")
		c.collect(1).expect(t, "Complete "+begin[:5], "Ready T")
		c.collect(1).expect(t, "Columns", fmt.Sprintf("Row %s|%d", want, p.cluster.Nodes[0].Port), "Complete", "Ready T")
		c.value("COMMIT")
	}
}

func TestASerializableDefaultStaysOnThePrimary(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways)
	p.inspect("ALTER ROLE other IN DATABASE " + p.dbname + " SET default_transaction_isolation = serializable")
	p.catchUp()
	p.reachReplica(p.connect(), whichNode)
	bySet := p.connect()
	bySet.value("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE")
	for _, c := range []*client{p.dial(p.dsn(sandbox.OtherUser)), p.connect("default_transaction_isolation=SERIALIZABLE"), bySet} {
		p.ranAt(atPrimary, c, whichNode)
		c.value("BEGIN READ ONLY")
		testkit.MustEqual(t, "level", p.ranAt(atPrimary, c, "SELECT current_setting('transaction_isolation'), inet_server_port()"), "serializable")
		c.value("COMMIT")
		testkit.MustEqual(t, "retries", p.routedFor("retry"), 0)
	}
	c := p.dial(p.dsn(sandbox.OtherUser))
	c.value("SET default_transaction_isolation = 'read committed'")
	testkit.MustEqual(t, "level", c.value("SELECT current_setting('transaction_isolation')"), "read committed")
}
