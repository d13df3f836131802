package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// duplex writes what is queued while it collects n answers, as a client must
// when both are more than the sockets hold.
func (c *client) duplex(n int) transcript {
	c.t.Helper()
	testkit.Must(c.t, c.conn.SetWriteDeadline(time.Now().Add(testkit.Patience)))
	written, out := make(chan error, 1), c.queued
	c.queued = nil
	go func() {
		_, err := c.conn.Write(out)
		written <- err
	}()
	lines := c.collect(n)
	testkit.Must(c.t, <-written)
	return lines
}

func TestPipelines(t *testing.T) {
	t.Parallel()
	playAll(t, []script{
		{"three syncs with a slow middle", func(c *client) {
			for _, sql := range []string{"SELECT 1", "SELECT 2, pg_sleep(0.05)", "SELECT 3"} {
				c.queue(extended(sql)...).queue(syncMsg)
			}
			c.send().collect(3)
		}},
		{"simple queries", func(c *client) {
			c.send(query("SELECT 1"), query("INSERT INTO t VALUES (1)"), query("SELECT * FROM t"), query("SELEC"),
				query("BEGIN"), query("DELETE FROM t"), query("ROLLBACK"), query("SELECT * FROM t")).collect(8)
		}},
		{"a query is skipped after an error", func(c *client) {
			c.send(parse("", "SELEC"), query("INSERT INTO t VALUES (1)"), syncMsg, query("SELECT 2")).collect(2)
			c.send(parse("", "SELEC"), flushMsg).until("ERROR")
			c.do(query("INSERT INTO t VALUES (1)"), &pgproto3.FunctionCall{Function: 177}, parse("s", "SELECT 1"), syncMsg)
			c.do(bind("s"), execute, syncMsg)
		}},
		{"one transaction up to the sync", func(c *client) {
			c.queue(extended("SELECT 1")...).queue(extended("INSERT INTO t VALUES (1)")...).queue(extended("SELECT 1/0")...).do(syncMsg)
			c.queue(extended("SELECT 1")...).queue(extended("INSERT INTO t VALUES (2)")...).do(syncMsg)
		}},
		{"flush ends nothing", func(c *client) {
			c.send(parse("", "SELECT generate_series(1, 5)"), bind(""), &pgproto3.Execute{MaxRows: 2}, flushMsg).until("PortalSuspended")
			c.send(execute, flushMsg).until("Complete")
			c.queue(extended("INSERT INTO t VALUES (1)")...).send(flushMsg).until("Complete")
			c.queue(extended("SELECT 1/0")...).do(syncMsg)
		}},
		{"a query in place of the sync", func(c *client) {
			c.queue(extended("INSERT INTO t VALUES (1)")...).do(query("SELECT * FROM t"))
		}},
		{"bare syncs", func(c *client) { c.send(syncMsg, syncMsg, query("BEGIN"), syncMsg, query("END"), syncMsg).collect(6) }},
		{"byte by byte", func(c *client) {
			c.queue(extended("SELECT $1::text", "slow")...).queue(syncMsg, query("SELECT 2"))
			for _, b := range c.queued {
				c.write([]byte{b})
			}
			c.queued = nil
			c.collect(2)
		}},
		{"many syncs", func(c *client) {
			for i := range 300 {
				c.queue(extended([]string{"SELECT $1::int", "INSERT INTO t VALUES ($1)", "SELECT 1/($1 % 2)"}[i%3], fmt.Sprint(i))...).queue(syncMsg)
			}
			c.duplex(300)
		}},
		{"more than the sockets hold", func(c *client) {
			c.queue(parse("", "SELECT $1::text"))
			for i := range 300 {
				c.queue(bind("", strings.Repeat(fmt.Sprintf("%04d", i), 16<<10)), execute)
			}
			c.queue(syncMsg).duplex(1)
		}},
	})
}

func TestAnUnsyncedBatchKeepsItsServer(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	a, b := p.connect(), p.connect()
	a.queue(extended("SELECT 1")...).queue(syncMsg).queue(extended("INSERT INTO t VALUES (1)")...).send(flushMsg).until("Complete INSERT")
	b.send(query("SELECT count(*) FROM t"))
	p.awaitMetric(1, queued)
	a.queue(extended("SELECT 1/0")...).do(syncMsg).fails(t, "22012", "")
	b.collect(1).expect(t, "Columns", "Row 0", "Complete", "Ready I")
}

func TestCopy(t *testing.T) {
	t.Parallel()
	const copyIn = "COPY t FROM STDIN"
	rows := func(c *client, n int) {
		for i := range n {
			c.queue(copyData(fmt.Sprintf("%d\t%s\n", i, strings.Repeat("x", 1000))))
		}
	}
	playAll(t, []script{
		{"in and out", func(c *client) {
			c.send(query(copyIn)).until("CopyIn")
			c.do(copyData("1\to"), flushMsg, syncMsg, copyData("ne\n2\t\\N\n"), copyData(""), copyDone)
			c.query("COPY t TO STDOUT")
			c.queue(extended("COPY (SELECT * FROM t ORDER BY id) TO STDOUT (FORMAT binary)")...).do(syncMsg)
		}},
		{"large", func(c *client) {
			c.send(query(copyIn)).until("CopyIn")
			rows(c, 3000)
			c.do(copyData("-1\t"+strings.Repeat("y", 3<<20)+"\n"), copyDone)
			c.query("COPY (SELECT * FROM t ORDER BY id) TO STDOUT")
		}},
		{"without waiting", func(c *client) {
			c.send(query(copyIn), copyData("1\ta\n"), copyDone, query("SELECT * FROM t")).collect(2)
			c.queue(extended(copyIn)...).send(copyData("2\ta\n"), copyDone, syncMsg, query("SELECT * FROM t")).collect(2)
		}},
		{"two in one query", func(c *client) {
			c.send(query("SELECT 1; " + copyIn + "; COPY t TO STDOUT; " + copyIn)).until("CopyIn")
			c.send(copyData("1\ta\n"), copyDone).until("CopyIn")
			c.do(copyData("2\tb\n"), copyDone)
		}},
		{"a sync before and after the data", func(c *client) {
			c.queue(extended(copyIn)...).send(syncMsg).until("CopyIn")
			c.do(copyData("1\ta\n"), copyDone, syncMsg)
			c.queue(extended(copyIn)...).send(syncMsg).until("CopyIn")
			c.send(copyData("bad\n"), copyDone, syncMsg).collect(1)
			c.queue(extended("COPY nowhere FROM STDIN")...).do(syncMsg)
		}},
		{"prepared", func(c *client) {
			c.do(parse("s", copyIn), syncMsg)
			c.send(bind("s"), execute, syncMsg).until("CopyIn")
			c.do(copyData("1\ta\n"), copyDone, syncMsg)
		}},
		{"given up", func(c *client) {
			c.query("BEGIN")
			c.send(query(copyIn)).until("CopyIn")
			c.do(copyData("1\ta\n"), &pgproto3.CopyFail{Message: "enough"})
			c.query("END")
		}},
		{"an early row fails", func(c *client) {
			c.send(query(copyIn)).until("CopyIn")
			c.queue(copyData("0\tagain\n"))
			rows(c, 5000)
			c.do(copyDone).fails(c.t, "23505", "")
		}},
		{"out with an error", queries("COPY (SELECT 1/(3-i) FROM generate_series(1, 5) i) TO STDOUT")},
	})
}

func TestLateCopyMessagesNeedNoServer(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	a, b := p.connect(), p.connect()
	a.send(query("COPY t FROM STDIN")).until("CopyIn")
	a.do(copyData("bad\n")).fails(t, "22P02", "")
	b.value("BEGIN; SELECT 1")
	// More than the sockets hold, so the write ends only if the proxy reads on.
	a.send(copyData(strings.Repeat("1\n", 16<<20)), copyDone, &pgproto3.CopyFail{Message: "late"})
	p.awaitMetric(0, queued)
	b.value("COMMIT")
	a.query("SELECT count(*) FROM t").expect(t, "Columns", "Row 0", "Complete", "Ready I")
}
