package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"pgtandem/cmd/tests/testkit"
)

// preparingAtOnce has one server connection, on which all that can be is prepared.
var preparingAtOnce = []string{poolOfOne, database("auto_prepare_threshold = 0")}

func (p *proxy) autoPrepared() int {
	return p.metric("pgtandem_auto_prepare_total", `outcome="prepared"`)
}

// repeat runs a statement with each number from 1 to 10, after which a server would use a generic plan.
func (c *client) repeat(format string) {
	c.t.Helper()
	for i := range 10 {
		c.value(fmt.Sprintf(format, i+1))
	}
}

const skewedTables = `
	CREATE TABLE jobs (id int PRIMARY KEY, state int, owner int, note text, code int) WITH (autovacuum_enabled = off);
	INSERT INTO jobs SELECT i, CASE WHEN i < 20 THEN i ELSE 0 END, i / 10, 'x', i FROM generate_series(1, 5000) i;
	CREATE INDEX ON jobs (state); CREATE UNIQUE INDEX ON jobs (code) WHERE owner < 100; CREATE UNIQUE INDEX ON jobs (owner, note, id);
	CREATE TABLE parts (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (100); CREATE TABLE high PARTITION OF parts DEFAULT;
	CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (CHECK (id > 100)) INHERITS (parent);
	CREATE VIEW recent AS TABLE jobs;
	ANALYZE jobs, parts, parent`

// A server's own log of plans tells what it really ran, whatever pgtandem sent.
func TestTheDefaultNeverChangesAPlan(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup(skewedTables)
	for _, setting := range []string{"session_preload_libraries = auto_explain", "auto_explain.log_min_duration = 0", "auto_explain.log_level = notice"} {
		p.inspect("ALTER ROLE app IN DATABASE " + p.dbname + " SET " + setting)
	}
	direct, c := p.direct(), p.connect()
	nodes := func(c *client, sql string) (scans []string) {
		for _, notice := range c.query(sql).with("NOTICE") {
			for line := range strings.Lines(notice) {
				if node, _, ok := strings.Cut(line, "(cost="); ok {
					scans = append(scans, strings.TrimSpace(node))
				}
			}
		}
		return scans
	}
	for format, outcome := range map[string]string{
		"SELECT note FROM jobs WHERE id = %d":                     "prepared",
		"UPDATE jobs SET note = 'x' WHERE id = %d AND note = 'y'": "prepared",
		"SELECT max(note) FROM jobs WHERE state = %d":             "not_by_key",
		"SELECT note FROM jobs WHERE id = 7 AND state = %d":       "other_index",
		"SELECT note FROM jobs WHERE code = 7 AND owner = %d":     "not_by_key",
		"SELECT max(note) FROM jobs WHERE id > %d":                "not_by_key",
		"SELECT note FROM jobs WHERE id = %d OR note = 'y'":       "not_by_key",
		"SELECT note FROM recent WHERE id = %d":                   "relation",
		"SELECT note FROM parts WHERE id = %d":                    "relation",
		"SELECT id FROM parent WHERE id = %d":                     "relation",
	} {
		counted := func() int { return p.metric("pgtandem_auto_prepare_total", `outcome="`+outcome+`"`) }
		before := counted()
		c.repeat(format)
		for _, value := range []int{0, 1, 150, 4999} {
			sql := fmt.Sprintf(format, value)
			want := nodes(direct, sql)
			if len(want) == 0 {
				t.Fatalf("%s: no plan was logged", sql)
			}
			testkit.WantEqual(t, sql, strings.Join(nodes(c, sql), "; "), strings.Join(want, "; "))
		}
		if counted() == before {
			t.Errorf("%s was never %s", format, outcome)
		}
	}
}

func TestAHotStatementFollowsDDLPastTheProxy(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, code int)")
	c := p.connect()
	c.repeat("INSERT INTO t (id, code) VALUES (%d, '007')")
	c.repeat("SELECT * FROM t WHERE id = %d")
	testkit.MustEqual(t, "some were prepared", p.autoPrepared() > 0, true)

	p.setup("ALTER TABLE t ALTER code TYPE text, ADD more int")
	c.value("INSERT INTO t (id, code) VALUES (11, '007')")
	testkit.WantEqual(t, "the row", c.value("SELECT * FROM t WHERE id = 11"), "11|007|NULL")
}

func TestAHotStatementFreezesNoTime(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)")
	c := p.connect()
	c.repeat("INSERT INTO t VALUES (%d, 'now')")
	testkit.WantEqual(t, "times", c.value("SELECT count(DISTINCT at) FROM t"), "10")
}

func TestAHotStatementFollowsEachClientsPath(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup(`CREATE SCHEMA a CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO a.t VALUES (10, 1);
		CREATE SCHEMA b CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO b.t VALUES ('10', 'b')`)
	a, b := p.connect("search_path=a"), p.connect("search_path=b")
	for range 10 {
		testkit.WantEqual(t, "a's", a.value("SELECT v FROM t WHERE id = '10'"), "1")
		testkit.WantEqual(t, "b's", b.value("SELECT v FROM t WHERE id = '10'"), "b")
	}
	testkit.WantEqual(t, "some were prepared", p.autoPrepared() > 0, true)
	testkit.WantEqual(t, "statements that a client sees", a.value("SELECT count(*) FROM pg_prepared_statements"), "0")
}

func TestNothingIsPreparedWhenItIsOff(t *testing.T) {
	t.Parallel()
	p := start(t, append(preparingAtOnce, database(`auto_prepare = "off"`))...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY)")
	p.connect().repeat("SELECT * FROM t WHERE id = %d")
	p.awaitBackends(1, "query = 'SELECT * FROM t WHERE id = 10'")
	testkit.WantEqual(t, "prepared", p.autoPrepared(), 0)
}

func TestAHotStatementStillReadsItsOwnText(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, sql text DEFAULT current_query())")
	c := p.connect()
	c.repeat("INSERT INTO t VALUES (%d)")
	testkit.WantEqual(t, "the last row", c.value("SELECT sql FROM t WHERE id = 10"), "INSERT INTO t VALUES (10)")
}

func TestAHotStatementMayFailAfterItsClientHasLeft(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, code int)")
	c, locker := p.connect(), p.direct()
	c.repeat("INSERT INTO t (id, code) VALUES (%d, '007')")
	locker.value("BEGIN; ALTER TABLE t ALTER code TYPE text")
	c.send(query("INSERT INTO t (id, code) VALUES (11, '007')"))
	p.awaitBackends(1, "wait_event_type = 'Lock'")
	c.drop()
	p.awaitMetric(0, "pgtandem_clients_connected")
	locker.value("COMMIT")
	p.connect().value("DELETE FROM t") // on the same server; a panic fails the test as it ends
}

func TestAHotStatementThatMayNotRunIsStillParsed(t *testing.T) {
	t.Parallel()
	p := start(t, append(preparingAtOnce, database(`route = "primary"`))...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, code int); REVOKE SELECT ON t FROM app; GRANT SELECT (id) ON t TO app")
	p.same(func(connect func(...string) *client) {
		c := connect()
		for _, refused := range []string{"SELECT code FROM t WHERE id = $1", "SELECT id FROM t WHERE id = $1 FOR UPDATE"} {
			c.value("BEGIN READ ONLY")
			for _, sql := range []string{"SELECT id FROM t WHERE id = $1", refused} {
				c.queue(extended(sql, "1")...).do(syncMsg)
			}
			c.value("ROLLBACK")
		}
	})
}

func TestAKeywordIsNotTakenForTheColumnOfItsName(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup(`CREATE TABLE t (id int PRIMARY KEY, "user" text); INSERT INTO t VALUES (1, 'other')`)
	c := p.connect()
	c.value("BEGIN")
	for range 3 {
		testkit.WantEqual(t, "the row", c.value("SELECT id FROM t WHERE id = 1 AND user = 'app'"), "1")
	}
}

func TestAHotInsertFollowsAColumnThatMovesPastTheProxy(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (a int, b int, c text)")
	c := p.connect()
	c.repeat("INSERT INTO t VALUES (%d, '007')")
	p.setup("ALTER TABLE t DROP a")
	c.value("INSERT INTO t VALUES (11, '007')")
	testkit.WantEqual(t, "the value", c.value("SELECT c FROM t WHERE b = 11"), "007")
}

func TestAParameterThatIsCastToAWiderIntegerIsPrepared(t *testing.T) {
	t.Parallel()
	p := start(t, preparingAtOnce...)
	p.setup("CREATE TABLE t (id int8 PRIMARY KEY); INSERT INTO t VALUES (5)")
	read := &pgproto3.Parse{Query: "SELECT id FROM t WHERE id = $1::BIGINT", ParameterOIDs: []uint32{pgtype.Int2OID}}
	five := &pgproto3.Bind{ParameterFormatCodes: []int16{pgtype.BinaryFormatCode}, Parameters: [][]byte{{0, 5}}}
	testkit.WantEqual(t, "the row", p.connect().do(read, five, execute, syncMsg).value(t), "5")
	testkit.WantEqual(t, "prepared", p.autoPrepared(), 1)
}
