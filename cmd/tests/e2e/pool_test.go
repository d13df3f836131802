package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	backendPID  = "SELECT " + realPID
	connections = "pgtandem_server_connections"
)

// node overrides one node's keys.
func node(name string, lines ...string) string {
	return block(`cluster "main"`, block(fmt.Sprintf("node %q", name), lines...))
}

func TestQueueTimeoutOfABusyPool(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	a, b, c, d := p.connect(), p.connect(), p.connect(), p.connect()
	a.value("BEGIN; SELECT 1")
	d.value("BEGIN") // deferred, since the pool is full

	p.during(front(`queue_timeout = "500ms"`), func() {
		b.send(query("INSERT INTO t VALUES (1)"))
		c.queue(parse("s", "INSERT INTO t VALUES (2)"), bind("s"), execute).queue(extended("SELECT 1")...).send(syncMsg)
		d.send(query("INSERT INTO t VALUES (3)"))
		answer := b.collect(1)
		answer.expect(t, "ERROR", "Ready I")
		answer.fails(t, "53300", "the pool is busy")
		c.collect(1).expect(t, "ERROR 53300", "Ready I")
		d.collect(1).expect(t, "ERROR 53300", "Ready E")
	})
	testkit.MustEqual(t, "timeouts", p.metric("pgtandem_queue_timeouts_total"), 3)

	a.value("COMMIT")
	d.query("INSERT INTO t VALUES (4)").expect(t, "ERROR 25P02", "Ready E")
	d.query("COMMIT").expect(t, "Complete ROLLBACK", "Ready I")
	c.do(bind("s"), execute, syncMsg).fails(t, "26000", `"s"`)
	for _, c := range []*client{b, c, d} {
		testkit.MustEqual(t, "rows", c.value("SELECT count(*) FROM t"), "0")
	}
}

func TestServersGoAndComeBack(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 1})
	p := startOn(t, cluster)
	p.setup("CREATE TABLE t (id int)")
	primary, replica := cluster.Nodes[0], cluster.Nodes[1]
	c := p.connect()
	readsOn := func(n *sandbox.Node) {
		t.Helper()
		testkit.Eventually(t, func() error {
			return testkit.Equal("node", fmt.Sprint(c.query(whichNode).with("Row ")), fmt.Sprint([]int{n.Port}))
		})
	}
	readiness := func(want int) {
		t.Helper()
		testkit.Eventually(t, func() error {
			page := p.get("/readyz")
			return testkit.Equal("/readyz says "+page.Body, page.Status, want)
		})
	}
	readsOn(replica)
	testkit.Must(t, replica.Stop(t.Context()))
	testkit.MustEqual(t, "node", p.nodeAt(c.value(whichNode)), primary.Name)
	readiness(http.StatusOK)

	testkit.Must(t, primary.Stop(t.Context()))
	p.during(front(`queue_timeout = "1s"`), func() {
		readiness(http.StatusServiceUnavailable)
		c.query("INSERT INTO t VALUES (1)").fails(t, "57P03", "down")
	})

	testkit.Must(t, primary.Start(t.Context()))
	testkit.Must(t, replica.Start(t.Context()))
	readiness(http.StatusOK)
	readsOn(replica)
	testkit.MustEqual(t, "rows", c.value("SELECT count(*) FROM t"), "0")
}

func TestTheQueueIsFirstComeFirstServed(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, routing("workers = 1"))
	p.setup("CREATE SEQUENCE s")
	holder := p.connect()
	holder.value("BEGIN; SELECT 1")
	var waiting []*client
	for i := range 5 {
		waiting = append(waiting, p.connect().send(query("SELECT nextval('s')")))
		p.awaitMetric(i+1, queued)
	}
	p.dial(p.dsn("other")).value("SELECT 1") // neither the worker nor another pool is stuck
	holder.value("COMMIT")
	for i, c := range waiting {
		testkit.MustEqual(t, "turn", c.collect(1).value(t), fmt.Sprint(i+1))
	}
}

func TestSessionPooling(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 1", `pool_mode = "session"`))
	a, b := p.connect(), p.connect()
	server := a.value(backendPID)
	a.value("CREATE TEMP TABLE mine (); SET work_mem = '7MB'; PREPARE s AS SELECT 1; SELECT pg_advisory_lock(1); LISTEN news")
	b.send(query(`SELECT to_regclass('mine'), current_setting('work_mem'), (SELECT count(*) FROM pg_listening_channels()),
		(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())`))
	p.awaitMetric(1, queued)
	testkit.MustEqual(t, "server", a.value(backendPID), server)
	a.close()
	testkit.MustEqual(t, "what the next client finds", b.collect(1).value(t), "NULL|4MB|0|0")
	b.query("EXECUTE s").fails(t, "26000", "")
}

func TestStatementPooling(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, database(`pool_mode = "statement"`))
	p.setup("CREATE TABLE t (id int)")
	a := p.connect()
	a.value("BEGIN; INSERT INTO t VALUES (1); COMMIT")
	for _, sql := range []string{"BEGIN", "BEGIN; INSERT INTO t VALUES (2)"} {
		p.connect().query(sql).fails(t, "0A000", "statement pooling")
	}
	testkit.MustEqual(t, "rows", a.value("SELECT sum(id) FROM t"), "1")
}

func TestServerLifetime(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, database(`server_lifetime = "200ms"`))
	c := p.connect()
	c.do(parse("s", backendPID), syncMsg)
	server := c.value("BEGIN; " + backendPID)
	p.awaitBackends(1, "pid = "+server+" AND now() - backend_start > '600ms'")
	testkit.MustEqual(t, "server of the open transaction", c.value(backendPID), server)
	c.value("COMMIT")
	p.awaitBackends(0, "pid = "+server)
	if c.do(bind("s"), execute, syncMsg).value(t) == server {
		t.Error("the old server answered")
	}
}

func TestServerIdleTimeout(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, database(`server_idle_timeout = "100ms"`))
	c := p.connect()
	server := c.value(backendPID)
	p.awaitBackends(0, "pid = "+server)
	p.awaitMetric(0, connections)
	c.value("SELECT 1")
}

func TestTheNodeCapIsSharedFairly(t *testing.T) {
	t.Parallel()
	p := start(t, database(`route = "primary"`), node("a", "max_connections = 4"))
	const begin = "BEGIN; SELECT 1"
	var apps, others []*client
	for range 8 {
		apps, others = append(apps, p.connect()), append(others, p.dial(p.dsn("other")))
	}
	for _, c := range apps[:4] {
		c.value(begin)
	}
	for _, c := range append(apps[4:], others...) {
		c.send(query(begin))
	}
	p.awaitMetric(12, queued)
	holding := func(app, other int) {
		t.Helper()
		p.awaitBackends(app, "state = 'idle in transaction' AND usename = 'app'")
		p.awaitBackends(other, "state = 'idle in transaction' AND usename = 'other'")
		testkit.MustEqual(t, "connections", p.metric(connections), 4)
	}
	for i, other := range []int{1, 2, 2, 2} {
		apps[i].value("COMMIT")
		holding(4-other, other)
	}
}

func TestPreparedStatementsFollowTheirClient(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", `route = "primary"`))
	a, b := p.connect(), p.connect()
	const sql = "SELECT '%s', " + realPID
	first := a.do(parse("s", fmt.Sprintf(sql, "named")), parse("", fmt.Sprintf(sql, "unnamed")), bind(""), execute, syncMsg).value(t)[len("unnamed|"):]
	testkit.MustEqual(t, "server", b.value("BEGIN; "+backendPID), first)
	b.do(parse("s", "SELECT 'of b'"), parse("", "SELECT 'also of b'"), syncMsg).value(t)

	got := a.do(bind(""), execute, bind("s"), execute, syncMsg).with("Row ")
	second := p.inspect("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name NOT LIKE 'pgtandem%' AND usename = 'app' AND pid <> " + first)
	transcript(got).expect(t, "unnamed|"+second, "named|"+second)

	testkit.MustEqual(t, "server", p.connect().value("BEGIN; "+backendPID), second)
	b.queue(extended("COMMIT")...).do(syncMsg)
	transcript(a.do(bind(""), execute, bind("s"), execute, syncMsg).with("Row ")).expect(t, "unnamed|"+first, "named|"+first)
	testkit.MustEqual(t, "answer", b.do(bind("s"), execute, syncMsg).value(t), "of b")
}

func TestPreparedStatementLimits(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, routing("max_server_statements = 3", "max_client_statements = 10"))
	c := p.connect()
	for i := range 10 {
		c.do(parse(fmt.Sprint("s", i), fmt.Sprint("SELECT ", i)), syncMsg).value(t)
	}
	c.do(parse("more", "SELECT 10"), syncMsg).fails(t, "54000", "at most 10")
	var want []string
	for i := range 20 {
		testkit.MustEqual(t, "answer", c.do(bind(fmt.Sprint("s", i%10)), execute, syncMsg).value(t), fmt.Sprint(i%10))
		want = append(want, fmt.Sprint(i%10))
	}
	for _, n := range want { // one batch needs more than a server keeps
		c.queue(bind("s"+n), execute)
	}
	transcript(c.do(syncMsg).with("Row ")).expect(t, want...)
	c.do(closeStmt("s0"), parse("more", "SELECT 10"), syncMsg).value(t)
	p.setup("CREATE VIEW on_the_server AS TABLE pg_prepared_statements")
	testkit.MustEqual(t, "1 to 3 on the server", c.value("SELECT count(*) BETWEEN 1 AND 3 FROM on_the_server WHERE statement ~ '^SELECT [0-9]+$'"), "t")
}
