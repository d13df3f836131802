package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

func TestBadInputCostsOnlyItsClient(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, routing(`max_statement_size = "1MB"`))
	p.setup("CREATE TABLE t (id int)")
	neighbour := p.connect()
	neighbour.do(parse("s", "SELECT count(*) FROM t"), syncMsg)
	for _, test := range []struct{ name, raw, code string }{
		{"unknown type", "?\x00\x00\x00\x04", "08P01"},
		{"short length", "Q\x00\x00\x00\x03", "08P01"},
		{"negative length", "Q\xff\xff\xff\xff", "08P01"},
		{"absurd length", "B\x7f\xff\xff\xff", "08P01"},
		{"query without an end", "Q\x00\x00\x00\x06ab", "08P01"},
		{"empty parse", "P\x00\x00\x00\x04S\x00\x00\x00\x04", "08P01"},
		{"bind cut short", "B\x00\x00\x00\x05xS\x00\x00\x00\x04", "08P01"},
		{"empty describe", "D\x00\x00\x00\x04S\x00\x00\x00\x04", "08P01"},
		{"stop in a header", "Q\x00", "08P01"},
		{"stop in a query", "Q\x00\x00\x01\x00SELECT", "08P01"},
		{"stop in a large bind", "B\x00\x80\x00\x00\x00s\x00" + strings.Repeat("\x00", 1<<20), "08P01"},
	} {
		for _, before := range []string{"SELECT 1", "BEGIN", "BEGIN; INSERT INTO t VALUES (1)"} {
			t.Log(test.name, "after", before)
			c := p.connect()
			c.do(parse("s", "SELECT 1"), syncMsg)
			c.value(before)
			c.write([]byte(test.raw))
			refused := func() { c.collect(1).fails(t, test.code, "") }
			if strings.HasPrefix(test.name, "stop") {
				p.during(front(`stall_timeout = "200ms"`), refused)
			} else {
				refused()
			}
			c.drop()
			testkit.MustEqual(t, "rows", neighbour.do(bind("s"), execute, syncMsg).value(t), "0")
		}
	}
	p.connect().query("SELECT '"+strings.Repeat("x", 1<<20)+"'").fails(t, "54000", "larger than the limit")
	neighbour.value("SELECT 1")
}

func TestDeepSQLIsLeftToTheServer(t *testing.T) {
	t.Parallel()
	const depth = 100_000
	playAll(t, []script{
		{"sum", queries("SELECT 1" + strings.Repeat("+1", depth))},
		{"parentheses", queries("SELECT " + strings.Repeat("(", depth) + "1" + strings.Repeat(")", depth))},
		{"casts", func(c *client) { c.queue(extended("SELECT 1" + strings.Repeat("::int", depth))...).do(syncMsg) }},
	})
}

func TestLongInListsStayWithinTheCache(t *testing.T) {
	t.Parallel()
	p := start(t, routing(`shape_cache_size = "64kB"`))
	c := p.connect()
	for i := range 25 {
		sql := fmt.Sprintf("SELECT (0, 0) IN (%s(0, 0)) AS c%d", strings.Repeat("(1, 2), ", 500+i), i)
		testkit.MustEqual(t, "answer", c.value(sql), "t")
		if size := p.metric("pgtandem_shape_cache_bytes"); size > 64<<10 {
			t.Fatalf("the cache holds %d bytes", size)
		}
	}
}

func TestAVerifierAsPasswordAndNoSecretInTheLog(t *testing.T) {
	t.Parallel()
	rows, err := shared.Nodes[0].Query(t.Context(), "postgres", "SELECT rolpassword FROM pg_authid WHERE rolname = 'app'")
	testkit.Must(t, err)
	verifier := rows[0][0]
	p := start(t, fmt.Sprintf(`user "app" { password = %q }`, verifier), `user "other" { password = "not-the-servers" }`,
		block(`cluster "main"`, `monitor { password = "of-the-monitor" }`))
	c := p.connect()
	testkit.MustEqual(t, "user", c.value("BEGIN; SELECT current_user; COMMIT"), "app")
	testkit.Eventually(t, func() error { return testkit.Equal("read on the primary", p.nodeAt(c.value(whichNode)) == "a", false) })
	c.query("ALTER ROLE nobody_at_all PASSWORD 'in-a-statement'").fails(t, "42", "")

	for _, dsn := range []string{
		strings.Replace(p.dsn("app"), sandbox.AppPassword, "mistyped-word", 1),
		strings.Replace(p.dsn("other"), sandbox.OtherPassword, "not-the-servers", 1),
	} {
		if conn, err := pgconn.Connect(t.Context(), dsn); err == nil {
			conn.Close(t.Context())
			t.Errorf("%s logged in", dsn)
		}
	}
	log := p.log.String()
	if !strings.Contains(log, "level=DEBUG") {
		t.Error("nothing was logged at debug level")
	}
	keys := strings.Split(verifier[strings.LastIndexByte(verifier, '$')+1:], ":")
	for _, secret := range append(keys, sandbox.AppPassword, "mistyped-word", "not-the-servers", "of-the-monitor", "in-a-statement") {
		if strings.Contains(log, secret) {
			t.Errorf("the log holds %q", secret)
		}
	}
}

func TestALongScriptInATransaction(t *testing.T) {
	t.Parallel()
	p := start(t, routing("workers = 2"))
	p.setup("CREATE TABLE t (a int)")
	const statements = 40_000
	var script strings.Builder
	for i := range statements {
		fmt.Fprintf(&script, "INSERT INTO t AS shape%d VALUES (%d);", i%500, i)
	}
	c := p.connect()
	c.value("BEGIN")
	testkit.MustEqual(t, "tags", len(c.query(script.String()).with("Complete INSERT 0 1")), statements)
	c.value("COMMIT")
	testkit.MustEqual(t, "rows", c.value("SELECT count(DISTINCT a) FROM t"), fmt.Sprint(statements))
}
