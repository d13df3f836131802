package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/router"
)

// awaitRow returns the only row of a command, once that matches a pattern.
func (c *client) awaitRow(command, pattern string) (columns []string) {
	c.t.Helper()
	testkit.Eventually(c.t, func() error {
		answer := c.query(command)
		rows := answer.with("Row ")
		if len(rows) != 1 || !regexp.MustCompile(pattern).MatchString(rows[0]) {
			return fmt.Errorf("%s gives no single row like %s:\n%v", command, pattern, answer)
		}
		columns = strings.Split(rows[0], "|")
		return nil
	})
	return columns
}

func TestTheConsoleAndThePageShowAnIncident(t *testing.T) {
	t.Parallel()
	p := start(t, admins, onPrimary, database("pool_size = 3"), block("admin", `name = "proxy-7"`))
	p.setup("CREATE TABLE t AS SELECT 1 AS n")
	named := func(name string) *client { return p.connect("application_name=" + name) }
	culprit, report, writer, queued, operator := named("culprit"), named("report"), named("writer"), named("queued"), p.operator()
	named("bystander")
	culprit.value("BEGIN")
	culprit.value("UPDATE t SET n = 271828")
	backend := culprit.value("SELECT " + realPID + " WHERE 'hush' <> ''")
	report.send(query("SELECT pg_sleep(600)"))
	writer.send(query("DELETE FROM t"))
	p.awaitBackends(2, "wait_event IN ('PgSleep', 'transactionid')")
	queued.send(query("SELECT 'hush', 5 AS new_shape"))

	id := operator.awaitRow("SHOW ACTIVITY state='idle in transaction'", `\|1\|app\|app\|127.0.0.1\|\d+\|culprit\|a\|`+backend+`\|`+culprit.id()+`\|select .* where \? <> \?$`)[0]
	operator.awaitRow("SHOW ACTIVITY WHERE state = blocked AND user = app", `^\d+\|blocked\|NULL\|[\d.]+\|[\d.]+\|`+id+`\|0\|.*\|delete from t$`)
	operator.awaitRow("SHOW ACTIVITY PG_SLEEP", `\|running\|.*\|report\|`)
	operator.awaitRow("SHOW ACTIVITY state=waiting", `\|waiting\|the pool\|.*\|queued\|a\|NULL\|\d+\|select \?, \? as new_shape$`)
	operator.awaitRow("SHOW ACTIVITY state=idle", `\|bystander\|NULL\|NULL\|`)
	testkit.WantEqual(t, "busy clients", len(operator.query("SHOW ACTIVITY state!=idle").with("Row ")), 4)
	operator.query("SHOW ACTIVITY colour=red").fails(t, "42703", "colour")
	operator.query("SHOW ACTIVITY state=blokced").fails(t, "22023", "blokced")
	operator.awaitRow("SHOW ACTIVITY blocks>0 state=idle in transaction", "culprit")

	p.during(front(`queue_timeout = "1ms"`), func() { queued.collect(1).fails(t, "53300", "the pool is busy") })
	testkit.Eventually(t, func() error {
		page := p.get("/").Body
		for _, text := range []string{"pgtandem on proxy-7", "timed out waiting", " by client " + id, "blocks 1", "pg_sleep"} {
			if !strings.Contains(page, text) || strings.Contains(page, "hush") || strings.Contains(page, `"state" class="tag ok"`) {
				return fmt.Errorf("the page lacks %q, has a value, or is green:\n%s", text, page)
			}
		}
		return nil
	})

	pauser, err := pgconn.Connect(t.Context(), p.dsn(sandbox.OtherUser)+"&dbname=pgtandem")
	testkit.Must(t, err)
	defer pauser.Close(t.Context())
	pause := pauser.Exec(t.Context(), "PAUSE")
	testkit.Until(t, "the pause has begun", func() bool { return p.log.Count("changed pause") > 0 })
	testkit.Must(t, pauser.CancelRequest(t.Context()))
	if e, ok := errors.AsType[*pgconn.PgError](pause.Close()); !ok || !regexp.MustCompile("Client "+id+" .*culprit.* is idle in transaction").MatchString(e.Detail) {
		t.Errorf("PAUSE does not say who holds it up: %#v", e)
	}
	report.cancel()
}

func TestLogsTieAStatementToAClient(t *testing.T) {
	t.Parallel()
	p := start(t, onPrimary, block("log", "connections = true", "disconnections = true", `slow_statements = "20ms"`))
	c := p.connect("application_name=billing")
	backend := c.value("SELECT " + realPID + " FROM pg_sleep(0.03) WHERE 'hush' <> ''")
	who := fmt.Sprintf("client=%s pid=%s user=app database=app application=billing", c.conn.LocalAddr(), c.id())
	c.close()
	for _, line := range []string{
		`"client connected" ` + who,
		`"slow statement" ` + who + ` duration=\S+ waited=\S+ node=a backend_pid=` + backend + ` statement=".*pg_sleep \(\?\) where \? <> \?"`,
		`"client disconnected" ` + who + " session_time=",
	} {
		testkit.Until(t, "the log has "+line, func() bool { return regexp.MustCompile(line).MatchString(p.log.String()) })
	}
}

func TestShowPoolNodesInAnyDatabase(t *testing.T) {
	t.Parallel()
	p := start(t, admins)
	operator := p.dial(p.dsn(sandbox.OtherUser))
	for _, before := range []string{"SELECT", "BEGIN", "SELECT txid_current()"} {
		operator.value(before)
		rows := operator.query("show POOL_NODES;").with("Row ")
		testkit.MustEqual(t, "rows after "+before, len(rows), 3)
		testkit.WantEqual(t, "the primary", strings.Contains(rows[0], "|primary|primary|"), true)
	}
	operator.query("COMMIT").expect(t, "Complete COMMIT", "Ready I")
	p.connect().query("SHOW pool_nodes").fails(t, "42704", "pool_nodes")
}

func TestCausesAreNamedAndPingsAreNoTableReads(t *testing.T) {
	t.Parallel()
	p := start(t, admins, replicasAlways)
	p.setup(`CREATE TABLE plain (); CREATE TABLE audit (); CREATE TABLE guarded (n int); CREATE VIEW v AS SELECT * FROM guarded;
		CREATE FUNCTION note() RETURNS bool LANGUAGE sql AS 'INSERT INTO audit DEFAULT VALUES RETURNING true';
		ALTER TABLE guarded ENABLE ROW LEVEL SECURITY; CREATE POLICY noted ON guarded USING (note());
		CREATE FUNCTION stage() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN CREATE TEMP TABLE staged (); RETURN NULL; END';
		CREATE TRIGGER stages AFTER DELETE ON plain EXECUTE FUNCTION stage()`)
	e, err := router.Explain(t.Context(), p.Config(), "app", "app", "SELECT * FROM v")
	testkit.Must(t, err)
	testkit.WantEqual(t, "the note", e.Notes[0], "It needs the primary because of: view v > table guarded > policy noted > function note.")

	c := p.connect()
	p.reachReplica(c, whichNode)
	c.value("SELECT 1")
	testkit.WantEqual(t, "table reads", p.metric("pgtandem_table_reads_total"), 0)
	c.value("SELECT * FROM v")
	testkit.WantEqual(t, "on the primary", p.metric("pgtandem_table_reads_total", `target="primary"`), 1)
	testkit.Until(t, "a table is read on a replica", func() bool {
		c.value("SELECT * FROM plain")
		return p.metric("pgtandem_table_reads_total", `target="replica"`) == 1
	})

	c.value("DELETE FROM plain")
	p.operator().awaitRow("SHOW PINS", `temporary_object.*\|table plain > trigger stages > function stage$`)
}
