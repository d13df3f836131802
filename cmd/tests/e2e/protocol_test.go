package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
)

// A script is one client's side of a conversation. It finds the table t empty.
type script struct {
	name string
	play func(c *client)
}

// playAll compares each script with a direct connection. One proxy with small
// pools serves them all, so each meets the servers that the others have used.
func playAll(t *testing.T, scripts []script, overrides ...string) {
	t.Helper()
	p := start(t, append([]string{database("pool_size = 1")}, overrides...)...)
	p.setup("CREATE TABLE t (id int PRIMARY KEY, note text)")
	for _, s := range scripts {
		t.Run(s.name, func(t *testing.T) {
			p := *p
			p.t = t
			defer func() {
				for _, c := range p.clients {
					c.drop()
				}
			}()
			p.same(func(connect func(...string) *client) {
				c := connect()
				c.value("DO $$BEGIN DELETE FROM t; END$$") // whose tag holds no count
				s.play(c)
				c.query("SELECT count(*), md5(string_agg(t::text, '' ORDER BY id)) FROM t")
			})
		})
	}
}

func queries(sqls ...string) func(*client) {
	return func(c *client) {
		for _, sql := range sqls {
			c.query(sql)
		}
	}
}

func TestSimpleProtocol(t *testing.T) {
	t.Parallel()
	playAll(t, []script{
		{"values", queries("SELECT 1, NULL, '', 'é'", "SELECT", "SELECT 1 WHERE false")},
		{"empty", queries("", ";", " -- nothing", "/* a */ ; ;")},
		{"errors", queries("SELEC 1", "SELECT 1/0", "SELECT 'open", "SELECT * FROM nowhere", "SELECT 1/(3-i) FROM generate_series(1, 5) i")},
		{"notices", queries("DO $$BEGIN RAISE NOTICE 'hello'; END$$", "COMMIT", "ROLLBACK", "BEGIN", "BEGIN", "END")},
		{"implicit transaction", queries("SELECT 1; INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2); SELECT 1/0; SELECT 3")},
		{"transactions", queries("BEGIN", "INSERT INTO t VALUES (1)", "SAVEPOINT s", "SELECT 1/0", "SELECT 1", "ROLLBACK TO s", "COMMIT",
			"BEGIN", "SELEC", "COMMIT", "BEGIN", "COMMIT AND CHAIN", "ROLLBACK", "BEGIN; INSERT INTO t VALUES (2); COMMIT; BEGIN", "ROLLBACK")},
		{"failing commit", queries("BEGIN", "CREATE TABLE d (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)", "INSERT INTO d VALUES (1), (1)", "COMMIT")},
		{"many rows", queries("SELECT i, repeat('x', i % 100) FROM generate_series(1, 10000) i")},
		{"large row and text", queries("SELECT repeat('x', 5000000)", "SELECT md5('"+strings.Repeat("y", 2<<20)+"')")},
	})
}

func TestExtendedProtocol(t *testing.T) {
	t.Parallel()
	playAll(t, []script{
		{"parameters", func(c *client) {
			c.queue(extended("SELECT $1::int + 1, $2::text", "41", "é")...).do(syncMsg)
			c.do(&pgproto3.Parse{Query: "SELECT $1, $2", ParameterOIDs: []uint32{23, 25}}, describe(""),
				&pgproto3.Bind{ParameterFormatCodes: []int16{1}, Parameters: [][]byte{{0, 0, 0, 7}, nil}, ResultFormatCodes: []int16{1}},
				&pgproto3.Describe{ObjectType: 'P'}, execute, syncMsg)
		}},
		{"empty", func(c *client) {
			c.do(syncMsg)
			c.do(flushMsg, syncMsg)
			c.do(parse("", ""), describe(""), bind(""), execute, syncMsg)
			c.do(closeStmt("none"), &pgproto3.Close{ObjectType: 'P', Name: "none"}, syncMsg)
		}},
		{"errors", func(c *client) {
			for _, sql := range []string{"SELEC", "SELECT 1/0", "SELECT $1::int", "SELECT 1; SELECT 2"} {
				c.queue(extended(sql)...).do(syncMsg)
			}
			c.do(bind("none"), execute, syncMsg)
			c.do(describe("none"), syncMsg)
			c.do(execute, syncMsg)
		}},
		{"names", func(c *client) {
			c.do(parse("s", "SELEC"), syncMsg)
			c.do(parse("s", "SELECT 1"), syncMsg)
			c.do(parse("s", "SELECT 2"), syncMsg)
			c.do(bind("s"), execute, closeStmt("s"), parse("s", "SELECT 3"), bind("s"), execute, syncMsg)
			c.do(bind("none"), execute, closeStmt("s"), syncMsg)
			c.do(bind("s"), execute, closeStmt("s"), syncMsg)
			c.do(bind("s"), execute, syncMsg)
		}},
		{"a query ends the unnamed statement", func(c *client) {
			c.do(parse("", "SELECT 1"), syncMsg)
			c.query("SELECT 2")
			c.do(bind(""), execute, syncMsg)
		}},
		{"portal in a transaction", func(c *client) {
			c.queue(extended("BEGIN")...).do(syncMsg)
			c.do(parse("", "SELECT generate_series(1, 5)"), &pgproto3.Bind{DestinationPortal: "p"}, syncMsg)
			for range 3 {
				c.do(&pgproto3.Execute{Portal: "p", MaxRows: 2}, syncMsg)
			}
			c.queue(extended("COMMIT")...).do(&pgproto3.Execute{Portal: "p"}, syncMsg)
		}},
		{"65535 parameters", func(c *client) {
			var marks, params []string
			for i := range 65535 {
				marks, params = append(marks, fmt.Sprintf("$%d::int", i+1)), append(params, fmt.Sprint(i))
			}
			c.do(parse("s", "SELECT sum(i) FROM unnest(ARRAY["+strings.Join(marks, ",")+"]) i"), describe("s"), syncMsg)
			c.do(bind("s", params...), execute, syncMsg).value(c.t)
		}},
		{"large parameter", func(c *client) {
			c.queue(extended("SELECT md5($1)", strings.Repeat("z", 8<<20))...).do(syncMsg)
		}},
		{"function call", func(c *client) {
			const int4pl, int4div = 177, 154
			call := func(function uint32, a, b string) {
				c.do(&pgproto3.FunctionCall{Function: function, Arguments: [][]byte{[]byte(a), []byte(b)}})
			}
			call(int4pl, "1", "2")
			call(int4div, "1", "0")
			c.query("BEGIN")
			call(int4pl, "3", "4")
			call(int4div, "1", "0")
			call(int4pl, "5", "6")
			c.query("ROLLBACK")
		}},
		{"large object", func(c *client) {
			const loCreate, loOpen, loRead = 715, 952, 954
			c.do(&pgproto3.FunctionCall{Function: loCreate, Arguments: [][]byte{[]byte("4242")}}).value(c.t)
			c.value("SELECT lo_put(4242, 0, 'hello')")
			c.query("BEGIN")
			c.do(&pgproto3.FunctionCall{Function: loOpen, Arguments: [][]byte{[]byte("4242"), []byte("262144")}})
			c.do(&pgproto3.FunctionCall{Function: loRead, Arguments: [][]byte{[]byte("0"), []byte("9")}, ResultFormatCode: 1}).
				expect(c.t, "Result hello", "Ready T")
			c.query("SELECT lo_unlink(4242); COMMIT")
		}},
	})
}
