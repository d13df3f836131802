package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var readOnlyEndpoint = database(`route = "replica"`, `consistency = "auto"`)

func (p *proxy) nodeOf(c *client) string { return p.nodeAt(c.value(whichNode)) }

func (p *proxy) awaitNodeOf(c *client, name string) {
	p.t.Helper()
	testkit.Eventually(p.t, func() error { return testkit.Equal("the client's node", p.nodeOf(c), name) })
}

func (p *proxy) awaitReplicas() {
	p.t.Helper()
	p.awaitMetric(len(p.cluster.Nodes)-1, "pgtandem_node_readable")
}

func TestAReadOnlyEndpointAnswersAsAStandbyDoes(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"transaction", "session"} {
		p := start(t, readOnlyEndpoint, database(fmt.Sprintf("pool_mode = %q", mode), "pool_size = 1"))
		p.setup(`CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES;
			CREATE FUNCTION writes() RETURNS void LANGUAGE sql AS 'INSERT INTO t DEFAULT VALUES'`)
		c, standby := p.connect(), p.dial(p.cluster.Nodes[1].DSN(sandbox.AppUser, p.dbname))
		for _, sql := range []string{
			"SELECT pg_is_in_recovery()", "SHOW transaction_read_only", "SET work_mem = '7MB'", "SHOW work_mem", "SELECT random() < 2",
			"BEGIN", "SELECT * FROM t", "SELECT now() = now()", "DECLARE c CURSOR FOR SELECT * FROM t", "FETCH c", "SAVEPOINT s",
			"INSERT INTO t DEFAULT VALUES", "ROLLBACK TO s", "SELECT 1", "COMMIT",
			"BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT * FROM t", "COMMIT", "BEGIN READ WRITE", "ROLLBACK",
			"SELECT writes()", "SELECT * FROM t FOR UPDATE", "CREATE TEMP TABLE x ()", "SELECT nextval('t_id_seq')", "NOTIFY x", "DO 'BEGIN END'",
			"SELECT pg_advisory_lock_shared(7)", "SELECT 2", "SELECT pg_advisory_unlock_shared(7)",
			"DECLARE h CURSOR WITH HOLD FOR SELECT 3", "FETCH h", "CLOSE h", "PREPARE q AS SELECT 4", "EXECUTE q", "COPY t TO STDOUT",
			"/* pgtandem: primary */ SELECT pg_is_in_recovery()", "SET pgtandem.route = 'primary'", "SELECT pg_is_in_recovery()",
			"SELECT count(*) FROM pg_stat_activity WHERE pid = pg_backend_pid()", "DROP DATABASE postgres", "DISCARD ALL", "SHOW work_mem",
		} {
			if got, want := c.query(sql), standby.query(sql); !slices.Equal(got, want) {
				t.Errorf("%s mode, %s:\n%v\nwant:\n%v", mode, sql, got, want)
			}
		}
		c.query("LISTEN x").fails(t, "25006", "LISTEN")
		c.close()
		for attrs, admitted := range map[string]bool{"standby": true, "read-only": true, "primary": false, "read-write": false} {
			testkit.WantEqual(t, attrs, runOnce(t.Context(), p.dsn(sandbox.AppUser)+"&target_session_attrs="+attrs, "SELECT 1") == nil, admitted)
		}
		testkit.WantEqual(t, "routed to the primary", p.metric("pgtandem_routes_total", `target="primary"`), 0)
		testkit.WantError(t, runOnce(t.Context(), p.dsn(sandbox.AppUser)+"&replication=database", "SELECT 1"), "read-only endpoint")
	}
}

func TestWhoIsReadOnly(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, `user "other" { route = "replica" }`, block(`application "report"`, `route = "replica"`, `replica_nodes = ["c"]`))
	p.setup("CREATE TABLE t (); GRANT ALL ON t TO other")
	p.awaitReplicas()
	const write = "INSERT INTO t DEFAULT VALUES"
	report, plain := p.connect("application_name=report"), p.connect()
	for _, c := range []*client{p.dial(p.dsn("other")), p.connect("options=" + url.QueryEscape("-cpgtandem.route=replica")), report} {
		c.query(write).fails(t, "25006", "read-only")
	}
	testkit.WantEqual(t, "the report's node", p.nodeOf(report), "c")
	testkit.WantEqual(t, "warnings", len(plain.query("SET pgtandem.route = replica").with("WARNING 55P02")), 1)
	plain.value(write)

	next := p.successor(p.overrides...)
	<-p.drain()
	report.query(write).fails(t, "25006", "read-only")
	plain.value(write)

	next.reconfigure(append(slices.Clone(p.overrides), readOnlyEndpoint)...)
	plain.until("EOF").fails(t, "57P01", "configuration")
	report.value("SELECT 1")
}

func TestRoutingByApplicationName(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways, front("application_name_add_host = true"), block(`cluster "main"`, `node "c" { weight = 0 }`),
		`application "psql" { route = "primary" }`, block(`application "reports"`, `match = "^report-\\d+$"`, `replica_nodes = ["c"]`))
	p.awaitReplicas()
	psql, report, plain := p.connect("application_name=psql"), p.connect("application_name=report-7"), p.connect()
	p.awaitNodeOf(plain, "b")
	p.awaitNodeOf(report, "c")
	testkit.WantEqual(t, "psql's node", p.nodeOf(psql), "a")
	testkit.WantEqual(t, "its name", psql.value("SHOW application_name"), "psql - "+psql.conn.LocalAddr().String())
	report.value("CREATE TABLE t ()")
	testkit.WantEqual(t, "Pgpool-II's comment", p.nodeAt(plain.value("/*NO LOAD BALANCE*/ "+whichNode)), "a")
	plain.value("SET application_name = psql")
	testkit.WantEqual(t, "after SET", p.nodeOf(plain), "a")
}

func TestAReadOnlyEndpointThroughFailures(t *testing.T) {
	t.Parallel()
	cluster := ownCluster(t, sandbox.Options{Replicas: 2})
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	p := startOn(t, cluster, readOnlyEndpoint, database(`replica_nodes = ["c"]`), block(`cluster "main"`, `max_lag = "200ms"`))
	p.setup(`CREATE TABLE t (); CREATE FUNCTION writes() RETURNS void LANGUAGE sql AS 'INSERT INTO t DEFAULT VALUES';
		CREATE FUNCTION reads() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t'`)
	reader := p.connect()
	reader.value("SET work_mem = '7MB'")
	const count = "SELECT count(*) FROM t"

	t.Log("A replica that lags goes on serving, unless the primary may step in.")
	p.awaitMetric(1, "pgtandem_node_readable", label(c))
	testkit.Must(t, c.PauseReplay(t.Context()))
	p.direct().value("INSERT INTO t DEFAULT VALUES")
	p.awaitMetric(0, "pgtandem_node_readable", label(c))
	testkit.WantEqual(t, "rows on the replica", reader.value(count), "0")
	p.during(database("fallback_to_primary = true"), func() {
		testkit.WantEqual(t, "rows on the primary", reader.value(count), "1")
		for _, before := range []string{"RESET ALL", "SET default_transaction_read_only = off"} {
			writer := p.connect()
			writer.value(before)
			for _, sql := range []string{
				"INSERT INTO t DEFAULT VALUES", "SELECT writes()", "NOTIFY x", "DO 'BEGIN PERFORM writes(); END'", "SELECT lo_create(0)", "SELECT pg_notify('x', '')",
				"SELECT writes(), pg_advisory_lock(1)", "DECLARE h CURSOR WITH HOLD FOR SELECT writes()", "SET default_transaction_read_only = off; COMMIT; SELECT writes()",
			} {
				writer.query(sql).fails(t, "25006", "read-only")
			}
			writer.query("BEGIN READ WRITE").fails(t, "0A000", "read-write mode")
			writer.value("SELECT reads(), random(); SELECT pg_relation_size('t')")
		}
	})
	testkit.Must(t, c.ResumeReplay(t.Context()))

	t.Log("Without its replica it waits, and uses no other.")
	p.catchUp()
	testkit.Must(t, c.Stop(t.Context()))
	p.during(front(`queue_timeout = "100ms"`), func() {
		testkit.Until(t, "the error names the cause", func() bool {
			return strings.Contains(reader.query(count).String(), "no replica can serve")
		})
	})
	reader.send(query("SELECT current_setting('work_mem'), count(*) FROM t"))
	testkit.Must(t, c.Start(t.Context()))
	testkit.WantEqual(t, "after the wait", reader.collect(1).value(t), "7MB|1")

	t.Log("It needs no primary, even to start.")
	testkit.Must(t, a.Stop(t.Context()))
	testkit.Must(t, b.Stop(t.Context()))
	for _, client := range []*client{reader, p.connect(), p.another(p.overrides...).connect()} {
		for _, sql := range []string{"SET jit = off", "BEGIN", "SELECT now()", count, "COMMIT"} {
			client.value(sql)
		}
	}
}
