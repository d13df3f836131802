package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const activeServers = "pgtandem_server_connections"

func TestPlainTransactionsReadOnReplicas(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, `user "other" { replica_transactions = "none" }`)
	p.setup(`CREATE TABLE t AS SELECT 1 n, 'a' tenant UNION ALL SELECT 2, 'b'; CREATE UNLOGGED TABLE loose (); CREATE SEQUENCE s;
		ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY own ON t USING (tenant = current_setting('app.tenant', true))`)
	const read = "SELECT sum(n), inet_server_port() FROM t"
	p.reachReplica(p.connect(), read)

	p.inCase("up to the first write", func(t *testing.T, p *proxy) {
		c := p.connect()
		queries("BEGIN", "SELECT set_config('app.tenant', 'a', true)", "SAVEPOINT first")(c)
		testkit.WantEqual(t, "the first tenant", p.ranAt(atReplica, c, read), "1")
		c.value("SET LOCAL app.tenant = b")
		testkit.WantEqual(t, "the second", p.ranAt(atReplica, c, read), "2")
		p.awaitMetric(0, activeServers, `state="active"`)
		c.value("INSERT INTO t VALUES (10, 'b')")
		testkit.WantEqual(t, "after a write", p.ranAt(atPrimary, c, read), "12")
		c.value("ROLLBACK TO first")
		testkit.WantEqual(t, "after the savepoint", p.ranAt(atPrimary, c, read), "1")
		c.value("COMMIT")
		testkit.WantEqual(t, "after the transaction", p.ranAt(atReplica, c, read), "NULL")
	})
	p.inCase("now() stands still", func(t *testing.T, p *proxy) {
		for _, now := range []string{"now()", "current_timestamp", "'now'::timestamptz", "transaction_timestamp()"} {
			c := p.connect()
			queries("BEGIN", read)(c)
			first := c.value("SELECT " + now)
			c.value(read)
			testkit.WantEqual(t, now, c.value("SELECT "+now), first)
		}
	})
	p.inCase("reports at a higher level succeed", func(_ *testing.T, p *proxy) {
		c := p.connect()
		for _, sql := range []string{"TABLE loose", "TABLE s", "SELECT pg_relation_size('t')", "LOCK t IN SHARE MODE", "SELECT pg_export_snapshot()"} {
			c.value("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
			p.ranAt(atPrimary, c, read) // so no replay can end it either
			c.value(sql)
			c.value("COMMIT")
		}
	})
	p.inCase("the server's timeout holds", func(t *testing.T, p *proxy) {
		c := p.connect()
		c.value("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '50ms'; " + read)
		c.until("EOF").fails(t, "25P03", "idle-in-transaction timeout")
	})
	p.inCase("a connection or a user chooses", func(_ *testing.T, p *proxy) {
		p.ranAt(atPrimary, p.connect("options=-c%20pgtandem.replica_transactions%3Dnone"), "BEGIN; "+whichNode)
		p.ranAt(atPrimary, p.dial(p.dsn("other")), "BEGIN; "+whichNode)
		p.ranAt(atReplica, p.connect(), "BEGIN; "+whichNode)
	})
}

func TestOddTransactionsMatchADirectConnection(t *testing.T) {
	t.Parallel()
	var many strings.Builder
	for i := range 600 {
		fmt.Fprintf(&many, "SET a.b%d=1;", i)
	}
	playAll(t, []script{
		{"a reset before BEGIN", queries("SET work_mem = '9MB'", "RESET ALL; BEGIN", "SHOW work_mem", "COMMIT", "SHOW work_mem")},
		{"a level before BEGIN", queries("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN", "SHOW transaction_isolation", "COMMIT")},
		{"a COMMIT that is skipped", queries("BEGIN", "SAVEPOINT a", "SELECT 1/0; COMMIT", "ROLLBACK TO a", "INSERT INTO t VALUES (1)", "COMMIT")},
		{"a setting's former name", queries("SET work_mem = '9MB'; SET sort_mem = '8MB'", "SET work_mem = '9MB'", "SHOW work_mem")},
		{"READ WRITE against the default", queries("SET default_transaction_read_only = on", "BEGIN READ WRITE", "TABLE t", "INSERT INTO t VALUES (1)", "COMMIT")},
		{"statements that are gone", queries("PREPARE p AS SELECT 1", "EXECUTE p", "DEALLOCATE p", "EXECUTE p", "DEALLOCATE p", "PREPARE p AS SELECT 2", "EXECUTE p",
			"DEALLOCATE ALL", "SELECT name FROM pg_prepared_statements")},
		{"very many settings", queries(many.String(), "SHOW a.b599")},
	}, database("pool_size = 2"))
}

func TestReadsGoOnWithoutAPrimary(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 1})
	p := startOn(t, cluster)
	p.setup("CREATE SCHEMA shop; CREATE TABLE shop.t AS SELECT 1 n")
	p.reachReplica(p.connect(), "SELECT n, inet_server_port() FROM shop.t")
	testkit.Must(t, cluster.Nodes[0].Stop(t.Context()))

	c := p.connect()
	testkit.WantEqual(t, "set_config", c.value("SELECT set_config('TimeZone', 'Asia/Tokyo', false)"), "Asia/Tokyo")
	for _, sql := range []string{"SET search_path = shop", "DEALLOCATE ALL", "BEGIN READ WRITE", "SHOW transaction_isolation", "SET LOCAL work_mem = '9MB'", "SAVEPOINT a"} {
		c.value(sql)
	}
	const read = "SELECT n, current_setting('TimeZone'), current_setting('work_mem') FROM t"
	testkit.WantEqual(t, "in a transaction", c.value(read), "1|Asia/Tokyo|9MB")
	c.query("SELECT 1/0").fails(t, "22012", "zero")
	c.query(read).fails(t, "25P02", "aborted")
	c.value("ROLLBACK TO a")
	c.query("COMMIT").expect(t, "Complete COMMIT", "Ready I")
	testkit.WantEqual(t, "behind it", c.value(read), "1|Asia/Tokyo|4MB")
}

func TestSetNeedsNoPrimary(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways)
	c := p.connect()
	p.reachReplica(c, whichNode)
	turns := func(target string) int { return p.metric("pgtandem_routes_total", fmt.Sprintf("target=%q", target)) }
	onPrimary := turns("primary")
	for _, tenant := range []string{"one", "two", "one"} {
		c.value("SET search_path = " + tenant)
		before := turns("replica")
		c.query("SET search_path = "+tenant).expect(t, "Complete SET", "Ready I")
		testkit.WantEqual(t, "turns for a SET that changes nothing", turns("replica"), before)
		testkit.WantEqual(t, "the path", c.value("SHOW search_path"), tenant)
	}
	testkit.WantEqual(t, "turns on the primary", turns("primary"), onPrimary)
}

// Its cluster is its own, because it holds up replay.
func TestALaterReadNeverSeesLess(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 2})
	p := startOn(t, cluster, replicasAlways, admins)
	p.setup("CREATE TABLE t ()")
	const count = "SELECT count(*), inet_server_port() FROM t"
	c := p.connect()
	p.reachReplica(c, count)
	ahead := p.nodeAt(c.value(whichNode))
	for range 10 {
		testkit.MustEqual(t, "the client's replica", p.nodeAt(c.value(whichNode)), ahead)
	}
	p.holdReplay(cluster.Nodes[map[string]int{"b": 2, "c": 1}[ahead]])
	p.inspect("INSERT INTO t DEFAULT VALUES")
	c.value("BEGIN")
	testkit.Until(t, "the row is seen", func() bool { return strings.HasPrefix(c.value(count), "1|") })
	p.operator().value("DRAIN NODE " + ahead)
	testkit.WantEqual(t, "rows, when only a replica without it is left", p.ranAt(atPrimary, c, count), "1")
}

// plainSteps is what a plain transaction does. {n} is a small number.
var plainSteps = []string{
	"SELECT n, v FROM ledger ORDER BY n", "SELECT sum(v) FROM ledger", "SELECT v FROM ledger WHERE n = {n}", "SELECT count(*) FROM mine",
	"SELECT coalesce(current_setting('app.tenant', true), ''), current_setting('work_mem'), '2020-01-01 00:00+00'::timestamptz",
	"SELECT n FROM which", "SHOW transaction_isolation",
	"SAVEPOINT s{n}", "SAVEPOINT s1", "ROLLBACK TO s{n}", "ROLLBACK TO s1", "RELEASE s{n}",
	"SELECT 1/(n - {n}) FROM (SELECT n FROM ledger ORDER BY n OFFSET 0) t", // under any plan, the same rows precede the error
	"SELECT * FROM missing",
	"SET LOCAL work_mem = '1{n}MB'", "SET work_mem = '2{n}MB'", "SELECT set_config('app.tenant', 't{n}', true)", "SET LOCAL app.tenant = 'u{n}'",
	"SET LOCAL TIME ZONE {n}", "SET LOCAL search_path = two, public", "SET TRANSACTION READ ONLY", "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
	"INSERT INTO mine VALUES ({n})", "SELECT now()",
	"COMMIT", "ROLLBACK", "COMMIT AND CHAIN",
}

// TestRandomPlainTransactions interleaves the transactions of several clients with the commits of
// writers, under default settings, and compares the answers with those of direct connections.
func TestRandomPlainTransactions(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup(`CREATE TABLE ledger (n int PRIMARY KEY, v int); CREATE TABLE mine (n int);
		CREATE TABLE which AS SELECT 1 n; CREATE SCHEMA two; CREATE TABLE two.which AS SELECT 2 n`)
	for seed := *plotSeed; seed < *plotSeed+(*plotCount+2)/3; seed++ {
		p.inCase(fmt.Sprint("seed ", seed), func(_ *testing.T, p *proxy) {
			p.same(func(connect func(...string) *client) { playPlainTransactions(uint64(seed), connect) }) //nolint:gosec // any seed will do
		})
	}
	if p.metric("pgtandem_routes_total", `target="replica"`) == 0 {
		t.Error("the transactions must use replicas")
	}
}

func playPlainTransactions(seed uint64, connect func(...string) *client) {
	r := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // it has to repeat
	writer := connect()
	writer.value("DO $$BEGIN DELETE FROM ledger; DELETE FROM mine; INSERT INTO ledger SELECT generate_series(1, 2), 0; END$$")
	actors := []*plainActor{{client: connect(), status: "I"}, {client: connect(), status: "I"}, {client: connect(), status: "I"}}
	for range 400 {
		n, a := fmt.Sprint(1+r.IntN(3)), actors[r.IntN(len(actors))]
		sql := strings.ReplaceAll(plainSteps[r.IntN(len(plainSteps))], "{n}", n)
		switch {
		case r.IntN(8) == 0:
			writer.value("UPDATE ledger SET v = v + 1 WHERE n = " + n)
			continue
		case a.status == "I" && r.IntN(4) > 0:
			sql = "BEGIN"
		case a.status == "E" && r.IntN(2) == 0:
			sql = []string{"ROLLBACK", "ROLLBACK TO s1", "COMMIT"}[r.IntN(3)]
		}
		a.run(sql, r.IntN(3))
	}
}

// A plainActor is a client that knows its transaction's status and time.
type plainActor struct {
	*client
	status, now string
}

// run uses the simple protocol, the unnamed statement or a named one.
func (a *plainActor) run(sql string, how int) {
	a.history = append(a.history, "> "+sql)
	first := len(a.history)
	answer := a.queue([]messages{
		{query(sql)},
		append(extended(sql), syncMsg),
		{closeStmt("s"), parse("s", sql), bind("s"), execute, syncMsg},
	}[how]...).do()
	if rows := answer.with("Row "); sql == "SELECT now()" && len(rows) == 1 {
		// Its time zone may change, so only the fraction of its second is kept.
		_, fraction, _ := strings.Cut(rows[0], ".")
		fraction, _, _ = strings.Cut(strings.ReplaceAll(fraction, "-", "+"), "+")
		a.history = append(a.history[:first], fmt.Sprint("now() as before: ", a.now == "" || a.now == fraction))
		a.now = fraction
	}
	if a.status = answer.with("Ready ")[0]; a.status == "I" || strings.HasSuffix(sql, "CHAIN") {
		a.now = ""
	}
}
