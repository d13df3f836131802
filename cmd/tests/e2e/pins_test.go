package e2e

import (
	"fmt"
	"testing"

	"pgtandem/cmd/tests/testkit"
)

const pinnedClients = "pgtandem_pinned_clients"

func pinReason(reason string) string { return fmt.Sprintf("reason=%q", reason) }

func TestPinnedStateStaysWithItsClient(t *testing.T) {
	t.Parallel()
	tellMoving(t, "CREATE TABLE t AS SELECT 1 AS id", []tale{
		{"an advisory lock", "", func(a, b actor) {
			a.say("SELECT pg_advisory_lock(1), pg_advisory_lock_shared(1, 2)")
			b.say("SELECT pg_try_advisory_lock(1)", "SELECT pg_advisory_unlock(1)")
			a.say("SELECT pg_advisory_unlock(1)", "SELECT pg_advisory_unlock_shared(1, 2)")
			b.say("BEGIN", "SELECT pg_try_advisory_lock(1)", "SELECT 1/0", "ROLLBACK")
			a.say("SELECT pg_try_advisory_lock(1)", "SELECT pg_advisory_lock(2); SELECT 1/0", "SELECT pg_advisory_unlock(2)")
			b.say("SELECT pg_advisory_unlock(1)")
		}},
		{"held cursors", "", func(a, b actor) {
			a.say("DECLARE x CURSOR WITH HOLD FOR SELECT generate_series(1, 5)", "BEGIN; DECLARE y CURSOR WITH HOLD FOR TABLE t; COMMIT", "FETCH 2 x")
			b.say("FETCH x")
			a.say("CLOSE y", "FETCH 2 x", "CLOSE x", "FETCH x")
		}},
		{"a temporary table", "", func(a, b actor) {
			a.step(parse("s", "TABLE t"), bind("s"), execute, syncMsg)
			a.say("CREATE TEMP TABLE t AS SELECT 2 AS id", "BEGIN; DROP TABLE t; ROLLBACK")
			a.run("s")
			b.step(parse("s", "TABLE t"), bind("s"), execute, syncMsg)
			a.say("DROP TABLE t")
			a.run("s")
		}},
		{"temporary by search_path", "-c search_path=pg_temp,public", func(a, b actor) {
			a.say("CREATE TABLE u (id int)", "TABLE u")
			b.say("TABLE u")
		}},
		{"settings that are made without a name", "", func(a, b actor) {
			a.say("UPDATE pg_settings SET setting = '5000' WHERE name = 'work_mem'", "SHOW work_mem")
			b.say(`SELECT set_config(key, value, false) FROM json_each_text('{"app.tenant": "x"}')`, sessionTraces)
		}},
	})
}

func TestPinsLastAsLongAsTheirCause(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", "max_pinned = 1"))
	p.setup(`CREATE FUNCTION scratch() RETURNS void LANGUAGE plpgsql AS $$BEGIN CREATE TEMP TABLE s (); END$$;
		CREATE FUNCTION hear() RETURNS void LANGUAGE plpgsql AS $$BEGIN LISTEN news; END$$`)
	const asyncpgReset = "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;"
	a, b := p.connect(), p.connect()
	clean := b.value(sessionTraces)
	for _, c := range []struct{ reason, pin, keep, release string }{
		{"temporary_object", "CREATE TEMP TABLE x (); CREATE TEMP VIEW y AS SELECT", "DROP TABLE x", "DROP VIEW y"},
		{"temporary_object", "SELECT scratch()", asyncpgReset, "DISCARD TEMP"},
		{"temporary_object", "CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1'", "SELECT 1", "DROP FUNCTION pg_temp.f"},
		{"held_cursor", "DECLARE x CURSOR WITH HOLD FOR SELECT 1", "FETCH ALL x", asyncpgReset},
		{"advisory_lock", "SELECT pg_advisory_lock(1), pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)", "SELECT pg_advisory_unlock(1)"},
		{"advisory_lock", "SELECT pg_try_advisory_lock(1)", "RESET ALL", asyncpgReset},
		{"listen_in_code", "SELECT hear()", "UNLISTEN other", "UNLISTEN news"},
		{"unknown_state", "SELECT set_config(lower('APP.TENANT'), 'x', false)", asyncpgReset, "DISCARD ALL"},
	} {
		before := p.metric("pgtandem_pins_total", pinReason(c.reason))
		a.value(c.pin)
		a.value(c.keep)
		testkit.MustEqual(t, "pinned by "+c.pin, p.metric(pinnedClients, pinReason(c.reason)), 1)
		testkit.MustEqual(t, "pins of "+c.pin, p.metric("pgtandem_pins_total", pinReason(c.reason)), before+1)
		p.during(front(`queue_timeout = "50ms"`), func() { b.query(c.pin).fails(t, "53300", "the limit is 1") })
		testkit.MustEqual(t, "the other's session", b.value(sessionTraces), clean)
		a.value(c.release)
		testkit.MustEqual(t, "pinned after "+c.release, p.metric(pinnedClients), 0)
		testkit.MustEqual(t, "the released session", a.value(sessionTraces), clean)
	}
}

func TestRoutineStatementsPinNobody(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2"))
	p.setup("CREATE SCHEMA side")
	p.direct().value("SELECT pg_advisory_lock(7)")
	c := p.connect("search_path=side")
	for _, sql := range []string{
		"SET search_path = side, public", "CREATE TABLE t (id serial PRIMARY KEY)", "CREATE INDEX ON t (id)", "ALTER TABLE t ADD note text",
		"INSERT INTO t DEFAULT VALUES", "RESET search_path", "DROP TABLE t", "RESET ALL", "DISCARD ALL",
		"SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL",
		"SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DISCARD SEQUENCES; DISCARD TEMP",
		"SET client_min_messages TO 'warning'", "SET intervalstyle = iso_8601", "SET SESSION timezone TO 'UTC'", "SET NAMES 'UTF8'",
		"SELECT pg_try_advisory_lock(7)", "SELECT pg_advisory_xact_lock(8)", "LISTEN news",
		"BEGIN; CREATE TEMP TABLE x () ON COMMIT DROP; COMMIT", "BEGIN; DECLARE x CURSOR WITH HOLD FOR SELECT; ROLLBACK",
		"SELECT set_config('app.' || 'tenant', 'x', true)",
		"DO $$BEGIN CREATE TYPE mood AS ENUM ('ok'); EXCEPTION WHEN duplicate_object THEN NULL; END$$",
	} {
		c.value(sql)
		testkit.MustEqual(t, "pins after "+sql, p.metric("pgtandem_pins_total"), 0)
	}
}

func TestAPinnedClientLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 1", "max_pinned = 1", `route = "primary"`))
	role := grantedRole(p)
	b := p.connect()
	clean := b.value(sessionTraces)
	for _, leave := range []func(*client){(*client).close, (*client).drop} {
		a := p.connect()
		a.value("SELECT pg_advisory_lock(1); CREATE TEMP TABLE x (); SELECT set_config('app.' || 'tenant', 'x', false)")
		a.value("SET ROLE " + role)
		b.send(query(sessionTraces))
		leave(a)
		testkit.MustEqual(t, "the next session", b.collect(1).value(t), clean)
		testkit.MustEqual(t, "locked", b.value("SELECT pg_advisory_xact_lock(1)"), "")
		p.awaitMetric(0, pinnedClients)
	}
}

func TestSequenceValuesAreNeverAnotherClients(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 1", "max_pinned = 1", `route = "primary"`))
	p.setup(`CREATE TABLE t (id serial);
		CREATE FUNCTION latest() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN lastval(); END'`)
	a, b := p.connect(), p.connect()
	const draw = "INSERT INTO t DEFAULT VALUES RETURNING id"
	for _, ask := range []string{"SELECT lastval()", "SELECT currval('t_id_seq')", "SELECT latest()"} {
		for _, around := range [][2]string{{"", ""}, {"BEGIN; SELECT 1", "ROLLBACK"}, {"SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"}} {
			a.value(draw)
			b.value(around[0])
			b.query(ask).fails(t, "55000", "not yet defined")
			b.value(around[1])
		}
	}
	a.value("BEGIN")
	own := a.value(draw)
	testkit.MustEqual(t, "lastval", a.value("SELECT lastval(); COMMIT"), own)
	p.connect().value(draw)
	if answer := a.query("SELECT lastval()"); len(answer.with("Row "+own)) == 0 {
		answer.fails(t, "55000", "not yet defined")
	}
}

func TestRollbackNeedsNoServerAfterAQueueTimeout(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	holder, simple, piped := p.connect(), p.connect(), p.connect()
	holder.value("BEGIN; SELECT 1")
	for _, c := range []*client{simple, piped} {
		c.query("BEGIN").expect(t, "Complete BEGIN", "Ready T")
		c.send(query("SELECT 1"))
	}
	p.during(front(`queue_timeout = "500ms"`), func() {
		for _, c := range []*client{simple, piped} {
			c.collect(1).expect(t, "ERROR 53300", "Ready E")
		}
	})
	simple.query("ROLLBACK").expect(t, "Complete ROLLBACK", "Ready I")
	piped.queue(extended("ROLLBACK")...).do(syncMsg).expect(t, "ParseComplete", "BindComplete", "Complete ROLLBACK", "Ready I")
	holder.value("COMMIT")
	for _, c := range []*client{simple, piped} {
		c.query("SELECT 1").expect(t, "Columns", "Row 1", "Complete", "Ready I")
	}
}
