package e2e

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestStatementsOutliveServersAndSchemas(t *testing.T) {
	t.Parallel()
	const schema = `CREATE SCHEMA side; CREATE TABLE twin AS SELECT 1 AS id; CREATE TABLE side.twin AS SELECT 'x' AS note, 2 AS id;
		CREATE TABLE alike AS SELECT 1 AS id; CREATE TABLE side.alike AS SELECT 2 AS id`
	const fresh = "SET LOCAL client_min_messages = error; DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT 1 AS id"
	tales := []tale{
		{"a new column", "", func(a, b actor) {
			a.say(fresh)
			a.step(parse("s", "SELECT * FROM t"), describe("s"), syncMsg)
			a.run("s")
			b.say("ALTER TABLE t ADD note text")
			b.step(parse("s", "SELECT * FROM t"), describe("s"), bind("s"), execute, syncMsg)
			a.run("s")
			a.step(closeStmt("s"), parse("s", "SELECT * FROM t"), bind("s"), execute, syncMsg)
			b.run("s")
		}},
		{"EXECUTE after a new column", "", func(a, b actor) {
			a.say(fresh, "PREPARE p AS SELECT * FROM t", "PREPARE q AS SELECT id FROM t")
			b.say("ALTER TABLE t ADD note text", "PREPARE p AS SELECT * FROM t", "EXECUTE p")
			a.say("EXECUTE p", "EXECUTE q")
			a.say("DEALLOCATE p", "PREPARE p AS SELECT * FROM t", "EXECUTE p")
		}},
		{"EXECUTE after a dropped table", "", func(a, b actor) {
			a.say(fresh, "PREPARE p AS SELECT * FROM t", "PREPARE q AS SELECT * FROM t")
			b.say("DROP TABLE t")
			// The error's position is in the statement's own text, which the client did not just send.
			a.query("EXECUTE p").fails(a.t, "42P01", `"t"`)
			a.history = a.history[:len(a.history)-2]
			a.say("PREPARE q AS SELECT 1", "DEALLOCATE q", "EXECUTE q")
			b.say(fresh)
			a.say("EXECUTE p")
		}},
		{"EXECUTE in a failed transaction", "", func(a, b actor) {
			a.say("PREPARE p (int) AS SELECT $1 + 1")
			b.say("PREPARE p (int) AS SELECT $1 - 1")
			a.say("BEGIN", "SELECT 1/0", "EXECUTE p (1)", "ROLLBACK", "EXECUTE p (1)")
			b.say("BEGIN; SAVEPOINT s", "EXECUTE p (1)", "SELECT 1/0", "ROLLBACK TO s; EXECUTE p (1); COMMIT")
			a.say("BEGIN", "EXECUTE p (1/0)", "ROLLBACK; EXECUTE p (2)", "BEGIN", "SELECT 1/0")
			a.pipe("ROLLBACK", "EXECUTE p (3)")
		}},
		{"EXECUTE within other statements", "", func(a, b actor) {
			a.say(fresh, `SELECT 1; PREPARE "P;" (int) AS SELECT $1 AS n; SELECT 1/0`)
			b.say(`EXECUTE "P;" (1)`)
			a.say(`EXPLAIN (COSTS OFF) EXECUTE "P;" (1)`, `DROP TABLE t; CREATE TABLE t AS EXECUTE "P;" (4)`, "TABLE t")
			a.step(parse("s", `EXECUTE "P;" (5)`), describe("s"), syncMsg)
			b.say("SELECT 1")
			a.run("s")
		}},
		{"one namespace", "", func(a, b actor) {
			a.step(parse("s1", "SELECT $1::int"), syncMsg)
			b.say("DEALLOCATE s1", "PREPARE s1 AS SELECT 'b'")
			a.say("EXECUTE s1 (3)", "PREPARE s1 AS SELECT 2")
			b.run("s1")
			b.step(parse("s1", "SELECT 4"), syncMsg)
			a.say("DEALLOCATE s1")
			a.run("s1", "1")
			b.step(closeStmt("s1"), syncMsg)
			b.say("EXECUTE s1", "BEGIN; PREPARE s1 AS SELECT 5; ROLLBACK", "EXECUTE s1", "BEGIN; DEALLOCATE PREPARE s1; ROLLBACK", "EXECUTE s1")
		}},
		{"changes in server order", "", func(a, b actor) {
			a.step(parse("s1", "SELECT 1"), syncMsg)
			b.step(parse("s1", "SELECT 1"), syncMsg)
			a.step(append(extended("DEALLOCATE ALL"), parse("s1", "SELECT 2"), syncMsg)...)
			b.run("s1")
			a.run("s1")
			a.pipe("SELECT 1/0", "DEALLOCATE ALL")
			a.say("SELECT 1/0; DEALLOCATE s1")
			a.run("s1")
			a.step(parse("s2", "SELEC"), closeStmt("s1"), syncMsg, parse("s2", "SELECT 3"), syncMsg)
			a.run("s1")
			a.run("s2")
		}},
		{"the unnamed statement", "", func(a, b actor) {
			a.step(parse("", "SELECT 'a'"), describe(""), syncMsg)
			b.step(parse("", "SELECT 'b'"), syncMsg)
			a.run("")
			b.run("")
			a.say("SELECT 1")
			a.run("")
			b.step(parse("", "SET work_mem = '7MB'"), bind(""), execute, syncMsg)
			b.run("")
		}},
		{"a date literal", "-c DateStyle=ISO,DMY", func(a, b actor) {
			const month = "SELECT extract(month FROM date '01/02/2003')"
			for _, c := range []actor{a, b} {
				c.step(parse("s", month), syncMsg)
				c.say("PREPARE p AS " + month)
			}
			for _, sql := range []string{"SELECT 1", "SET DateStyle = MDY"} {
				a.say(sql)
				for _, c := range []actor{a, b} {
					c.run("s")
					c.say("EXECUTE p", "SHOW DateStyle")
				}
			}
		}},
		{"a literal prepared behind a SET", "", func(a, b actor) {
			const month = "SELECT extract(month FROM date '03/04/2005')"
			a.say("BEGIN; SET LOCAL DateStyle = DMY")
			a.step(parse("s", month), syncMsg)
			a.say("PREPARE p AS "+month, "COMMIT")
			b.step(parse("s", month), bind("s"), execute, syncMsg)
			a.run("s")
			a.say("EXECUTE p")
		}},
		{"tables of one name", "-c search_path=side", func(a, b actor) {
			for _, c := range []actor{a, b} {
				c.step(parse("s", "TABLE twin"), parse("u", "TABLE alike"), syncMsg)
				c.say("PREPARE p AS TABLE alike")
			}
			for _, sql := range []string{"SELECT 1", "SET search_path = public", "RESET search_path"} {
				a.say(sql)
				for _, c := range []actor{a, b} {
					c.run("s")
					c.run("u")
					c.say("EXECUTE p")
				}
			}
		}},
		{"parameter types stay as inferred", "", func(a, b actor) {
			a.say(fresh)
			a.step(parse("s", "SELECT 1 FROM t WHERE id = $1"), describe("s"), syncMsg)
			b.say("ALTER TABLE t ALTER id TYPE bigint")
			b.step(parse("s", "SELECT 1 FROM t WHERE id = $1"), describe("s"), syncMsg)
			a.step(describe("s"), bind("s", "1"), execute, syncMsg)
			b.run("s", "5000000000")
		}},
	}
	tellShared(t, schema, tales)
	tellMoving(t, schema, tales)
}

// A server cannot be given a statement while its transaction has failed.
func TestExecuteBehindARollbackNeverRunsAnotherClientsStatement(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	a, b := p.connect(), p.connect()
	a.value("PREPARE p AS SELECT 'a'")
	b.value("PREPARE p AS SELECT 'b'")
	a.query("BEGIN; SELECT 1/0").fails(t, "22012", "")
	if answer := a.query("ROLLBACK; EXECUTE p"); len(answer.with("Row a")) == 0 {
		answer.expect(t, "ERROR 25P02", "Ready E")
		a.value("ROLLBACK")
	}
	testkit.MustEqual(t, "the statement", a.value("EXECUTE p"), "a")
}
