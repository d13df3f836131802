package e2e

import "testing"

// A server keeps what it has compiled for one client, beyond any reset of settings.
func TestNoClientRunsWhatWasCompiledForAnother(t *testing.T) {
	t.Parallel()
	const tenants = `SET check_function_bodies = off; CREATE SCHEMA a; CREATE SCHEMA b;
		CREATE TABLE a.t (x numeric(10, 0)); CREATE TABLE b.t (x numeric(10, 2));`
	function := func(body string) string {
		return "CREATE FUNCTION f() RETURNS text LANGUAGE plpgsql AS $$" + body + "$$"
	}
	for name, c := range map[string]struct{ setup, a, b, sql string }{
		"column type": {tenants + function("DECLARE v t.x%type := 9.49; BEGIN RETURN v; END"), "search_path = a, public", "search_path = b, public", "SELECT f()"},
		"row type":    {tenants + function("DECLARE v t; BEGIN v.x = 9.49; RETURN v; END"), "search_path = a, public", "search_path = b, public", "SELECT f()"},
		"date":        {function("BEGIN RETURN '01/02/2020'::date; END"), "DateStyle = 'ISO, DMY'", "DateStyle = 'ISO, MDY'", "SELECT f()"},
		"clock":       {function("DECLARE n timestamptz = now(); BEGIN RETURN 'now'::timestamptz = n; END"), "app.t = a", "app.t = a", "SELECT f()"},
		"domain": {`CREATE FUNCTION tenant() RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN current_setting('app.t'); END$$;
			CREATE DOMAIN own AS text CHECK (VALUE = tenant())`, "app.t = a", "app.t = b", "SELECT 'a'::own"},
		"folded constant": {"SELECT", "bytea_output = escape", "bytea_output = hex", "SELECT 'a'::bytea::text"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, poolOfOne)
			p.setup(c.setup)
			p.same(func(connect func(...string) *client) {
				clients := []*client{connect(), connect()}
				for i, setting := range []string{c.a, c.b} {
					clients[i].query("SET " + setting)
					clients[i].do(parse("s", c.sql), syncMsg)
				}
				for _, client := range clients {
					client.do(bind("s"), execute, syncMsg)
				}
			})
		})
	}
}

func TestAnUnprovedParseGivesNoClientAnothersLastval(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id serial)")
	p.same(func(connect func(...string) *client) {
		a, b := connect(), connect()
		b.query("INSERT INTO t DEFAULT VALUES")
		a.do(parse("s", "SELECT query_to_xml('SELECT lastval()', false, true, '')"), syncMsg)
		a.do(bind("s"), execute, syncMsg)
	})
}
