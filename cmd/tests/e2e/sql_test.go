package e2e

import (
	"testing"

	"pgtandem/cmd/tests/testkit"
)

func TestUnusualSQLIsAnsweredAlike(t *testing.T) {
	t.Parallel()
	tellMoving(t, "RESET ROLE; CREATE EXTENSION pg_trgm", []tale{
		{"rows inside a list", "", func(a, _ actor) {
			a.say("SELECT (5, 6) IN (VALUES (1, 2), (3, 4), (5, 6), (7, 8))")
		}},
		{"a compiled function that makes a setting", "", func(a, b actor) {
			const similar = "SELECT 'tandem' % 'tandems', show_limit()"
			a.say("SELECT set_limit(0.9)")
			b.say(similar, similar, similar)
			a.say(similar, similar)
		}},
	})
}

func TestNamesMadeInATransactionHideNoState(t *testing.T) {
	t.Parallel()
	schema := `CREATE FUNCTION enter() RETURNS text ` + sqlBody("set_config('app.tenant', 'x', false)") + `;
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM enter(); RETURN new; END';
		CREATE TABLE t AS SELECT 0 AS id;
		CREATE TRIGGER note AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION note()`
	var tales []tale
	for _, c := range []struct{ name, ddl, use, undo string }{
		{"a renamed function", "ALTER FUNCTION enter RENAME TO f", "SELECT f()", "ALTER FUNCTION f RENAME TO enter"},
		{"a renamed table", "ALTER TABLE t RENAME TO u", "UPDATE u SET id = 0", "ALTER TABLE u RENAME TO t"},
		{"a view", "CREATE VIEW v AS TABLE t", "UPDATE v SET id = 0", "DROP VIEW v"},
		{"a function that writes", "CREATE FUNCTION w() RETURNS void LANGUAGE sql AS 'UPDATE t SET id = 0'", "SELECT w()", "DROP FUNCTION w"},
	} {
		tales = append(tales, tale{c.name, "", func(a, _ actor) {
			a.say("BEGIN;"+c.ddl+";"+c.use+";COMMIT", sessionTraces, c.undo)
		}})
	}
	tellMoving(t, schema, tales)
}

func TestRoleOutlivesAnUndoneAuthorization(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 1", `route = "primary"`), trusting)
	role := grantedRole(p)
	a, b, direct := p.connect(), p.connect(), p.direct()
	for _, c := range []*client{a, direct} {
		c.value("SET ROLE " + role)
		c.value("BEGIN; SET SESSION AUTHORIZATION app; ROLLBACK")
	}
	testkit.MustEqual(t, "the other's role", b.value("SELECT current_user"), "app")
	// In the minor releases before November 2024, the server itself loses the role.
	testkit.MustEqual(t, "its own role", a.value("SELECT current_user"), direct.value("SELECT current_user"))
}

// Only the minor releases that session.MayLeaveRole describes put this to the test.
func TestADiscardedRoleNeverReachesAnotherClient(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, trusting)
	role := grantedRole(p)
	for name, discard := range map[string]func(*client){
		"by the client": func(c *client) { c.value("DISCARD ALL") },
		"when it leaves": func(c *client) {
			c.value("CREATE TEMP TABLE t ()")
			c.close()
		},
	} {
		a, b := p.connect(), p.connect()
		a.value("SET ROLE " + role)
		discard(a)
		b.value("BEGIN; SET LOCAL ROLE app; COMMIT")
		testkit.WantEqual(t, name, b.value("SELECT current_user"), "app")
	}
}

func TestSizeOfAnUnloggedTableIsThePrimarys(t *testing.T) {
	t.Parallel()
	p := start(t, replicasAlways)
	p.setup("CREATE UNLOGGED TABLE t AS SELECT 1 AS id")
	c := p.connect()
	p.reachReplica(c, "SELECT inet_server_port()")
	testkit.MustEqual(t, "size", c.value("SELECT pg_relation_size('t')"), "8192")
}
