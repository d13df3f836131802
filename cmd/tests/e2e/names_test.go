package e2e

import "testing"

func TestErrorsNameTheClientsStatement(t *testing.T) {
	t.Parallel()
	playAll(t, []script{{"too many parameters", func(c *client) {
		c.do(parse("s", "SELECT 3"), syncMsg)
		c.do(bind("s", "extra"), execute, syncMsg)
	}}})
}

func TestTheViewOfPreparedStatementsIsTheClientsOwn(t *testing.T) {
	t.Parallel()
	const list = "SELECT name, statement, parameter_types, from_sql FROM pg_prepared_statements ORDER BY prepare_time, name"
	start(t, poolOfOne).same(func(connect func(...string) *client) {
		a, b := connect(), connect()
		a.do(parse("one", "SELECT $1::int"), syncMsg)
		a.value("PREPARE two AS SELECT 2")
		b.do(parse("one", "SELECT 'of another client'"), bind("one"), execute, syncMsg)
		a.value(list)
		b.queue(extended(list)...).do(syncMsg)
		a.do(closeStmt("one"), parse("view", list), bind("view"), execute, syncMsg)
		b.do(bind("one"), execute, syncMsg)
		a.queue(extended("SELECT 1/0")...).do(bind("view"), execute, syncMsg)
		a.do(bind("view"), execute, syncMsg)
		a.value("DEALLOCATE ALL")
		a.value(list)
		b.value(list)
	})
}
