package e2e

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

// A tale is what two clients do in turn. Only a has the startup options.
type tale struct {
	name    string
	options string
	play    func(a, b actor)
}

// An actor is a client that lets the test interfere after each of its steps.
type actor struct {
	*client
	after func()
}

// say runs each query string as a step.
func (a actor) say(sql ...string) {
	a.t.Helper()
	for _, s := range sql {
		a.step(query(s))
	}
}

// pipe sends statements as one extended-protocol request.
func (a actor) pipe(sql ...string) {
	a.t.Helper()
	for _, s := range sql {
		a.queue(extended(s)...)
	}
	a.step(syncMsg)
}

// call runs a statement with bind parameters.
func (a actor) call(sql string, params ...string) {
	a.t.Helper()
	a.step(append(extended(sql, params...), syncMsg)...)
}

// run executes a prepared statement.
func (a actor) run(name string, params ...string) {
	a.t.Helper()
	a.step(bind(name, params...), execute, syncMsg)
}

// step sends messages at once and collects all the answers.
func (a actor) step(msgs ...message) {
	a.t.Helper()
	a.send(msgs...)
	for _, m := range msgs {
		switch m.(type) {
		case *pgproto3.Query, *pgproto3.Sync:
			a.collect(1)
		}
	}
	a.after()
}

// trusting spares the many logins their password hashing.
var trusting = front(`auth = "trust"`)

// sessionTraces shows whatever one client might leave to the next.
const sessionTraces = `SELECT current_user, current_setting('search_path'), current_setting('DateStyle'),
	current_setting('work_mem'), current_setting('statement_timeout'), current_setting('default_transaction_read_only'),
	coalesce(current_setting('app.tenant', true), ''), (SELECT count(*) FROM pg_cursors WHERE is_holdable),
	(SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
	(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())`

// tellShared compares tales with a direct connection, on one server connection per node.
func tellShared(t *testing.T, schema string, tales []tale) {
	t.Helper()
	t.Run("on one server", func(t *testing.T) {
		t.Parallel()
		p := start(t, database("pool_size = 1"), trusting)
		p.setup(schema)
		tell(p, tales, func(*proxy) func() { return func() {} })
	})
}

// tellMoving is like tellShared, but after each step a stranger takes the server
// that fell idle last, looks for traces, and keeps it during the next step.
func tellMoving(t *testing.T, schema string, tales []tale) {
	t.Helper()
	t.Run("on changing servers", func(t *testing.T) {
		t.Parallel()
		p := start(t, database("pool_size = 6", `route = "primary"`), trusting)
		p.setup(schema)
		clean := p.direct().value(sessionTraces)
		tell(p, tales, func(p *proxy) func() {
			next, last := p.connect(), p.connect()
			last.value("BEGIN")
			return func() {
				testkit.MustEqual(p.t, "a stranger's session", next.value("BEGIN; "+sessionTraces), clean)
				last.value("COMMIT")
				next, last = last, next
			}
		})
	})
}

func tell(p *proxy, tales []tale, meddler func(*proxy) func()) {
	for _, story := range tales {
		p.t.Run(story.name, func(t *testing.T) {
			p := *p
			p.t, p.clients = t, nil
			defer func() {
				for _, c := range p.clients {
					c.drop()
				}
			}()
			after, meddle := func() {}, meddler(&p)
			p.same(func(connect func(...string) *client) {
				options := "options=" + strings.ReplaceAll(url.QueryEscape(story.options), "+", "%20")
				story.play(actor{connect(options), after}, actor{connect(), after})
				after = meddle // the second play is the proxy's
			})
		})
	}
}

func TestSettingsFollowTheirClient(t *testing.T) {
	t.Parallel()
	const schema = "CREATE TABLE t (id int); CREATE SCHEMA side; CREATE TABLE side.t (note text)"
	const mem = "SHOW work_mem"
	tales := []tale{
		{"a blank search_path", "", func(a, b actor) {
			a.say("SELECT pg_catalog.set_config('search_path', '', false)")
			b.say("TABLE t")
			a.say("TABLE t", "SHOW search_path")
		}},
		{"rollbacks and savepoints", "", func(a, b actor) {
			a.say("SET work_mem = '7MB'", "BEGIN", "RESET work_mem", "ROLLBACK", mem)
			b.say(mem)
			a.say("BEGIN", "SELECT 1", "SET statement_timeout = '1h'", "SAVEPOINT s", "RESET ALL", "SELECT 1/0",
				"ROLLBACK TO s", "SET LOCAL work_mem = '9MB'", "COMMIT")
			b.say(sessionTraces)
			a.say(sessionTraces, "BEGIN; SET work_mem = '5MB'; COMMIT AND CHAIN", "SET work_mem = '6MB'", "ROLLBACK", mem)
			a.say("BEGIN; RESET ALL", "SELECT 1/0", "COMMIT", sessionTraces)
		}},
		{"several statements in a string", "", func(a, b actor) {
			a.say("SET work_mem = '7MB'; SET statement_timeout = '1h'; "+mem, "SELECT 1; INSERT INTO t VALUES (1); SELECT 1/0")
			b.say(sessionTraces, "TABLE t")
			a.say("SET work_mem = '8MB'; COMMIT; RESET statement_timeout; SELECT 1/0", sessionTraces)
		}},
		{"a read-only session", "", func(a, b actor) {
			a.say("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY")
			b.say("DELETE FROM t")
			a.say("DELETE FROM t", "BEGIN READ WRITE", "DELETE FROM t", "COMMIT",
				"SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE, ISOLATION LEVEL SERIALIZABLE", "DELETE FROM t", "TABLE t")
			b.say("SHOW transaction_isolation")
			a.say("SHOW transaction_isolation")
		}},
		{"other spellings", "", func(a, b actor) {
			for _, s := range [][2]string{
				{"SET TIME ZONE INTERVAL '-03:30' HOUR TO MINUTE", "timezone"}, {"SET TIME ZONE 5", "timezone"},
				{"SET TIME ZONE LOCAL", "timezone"}, {"SET SCHEMA 'side'", "search_path"}, {"SET XML OPTION DOCUMENT", "xmloption"},
				{`SET "Work_Mem" = 9000`, "work_mem"}, {"SET work_mem FROM CURRENT", "work_mem"}, {"SET work_mem TO DEFAULT", "work_mem"},
			} {
				a.say(s[0])
				b.say("SHOW " + s[1])
				a.say("SHOW " + s[1])
			}
		}},
		{"an old name of a setting", "", func(a, b actor) {
			a.say("SET sort_mem = 7000")
			b.say(mem)
			a.say(mem, "SET work_mem = 8000", "RESET sort_mem")
			b.say(mem)
			a.say(mem)
		}},
		{"awkward values", "", func(a, b actor) {
			a.call("SELECT set_config('app.tenant', $1, false), set_config($2, $3, false)", `ż'; RESET ALL; --\`, "app.Größe", "$$\n")
			a.say(`SET search_path = "a,b", 'it''s', side`, "SET standard_conforming_strings = off", "SET random_page_cost = 1.25")
			b.say(sessionTraces)
			a.say(sessionTraces, "SELECT current_setting('app.Größe')", "SHOW random_page_cost", "SET NAMES 'LATIN2'")
			b.say("SELECT 'ż'")
			a.say("SHOW app.tenant", "SELECT set_config('app.tenant', NULL, false)")
			b.say(sessionTraces)
			a.say(sessionTraces)
		}},
		{"half of DateStyle at a time", "-c DateStyle=German", func(a, b actor) {
			a.say("SET DateStyle = YMD")
			b.say("SET DateStyle = SQL", "SHOW DateStyle")
			a.say("SHOW DateStyle", "RESET DateStyle")
			b.say("SHOW DateStyle")
			a.say("SHOW DateStyle")
		}},
		{"a seed", "", func(a, b actor) {
			a.say("BEGIN", "SET seed = 0.5", "SELECT random()", "COMMIT")
			b.say("SELECT 1")
			a.say("SELECT 1")
		}},
		{"a setting that a pipeline undoes", "", func(a, b actor) {
			a.pipe("SET application_name = 'one'", "SET work_mem = '7MB'", "SELECT 1/0")
			a.step(slices.Concat(extended("SET DateStyle = SQL"), messages{syncMsg}, extended("SELECT date '2001-02-03'"), messages{syncMsg})...)
			b.say(sessionTraces)
			a.say(sessionTraces)
		}},
		{"several bindings in one batch", "", func(a, b actor) {
			a.step(parse("s", "SELECT set_config($1, $2, false)"), bind("s", "app.tenant", "x"), execute, bind("s", "work_mem", "7MB"), execute, syncMsg)
			b.say(sessionTraces)
			a.say(sessionTraces)
		}},
		{"a setting in a read-only transaction", "", func(a, b actor) {
			a.say("BEGIN READ ONLY", "TABLE t", "SELECT set_config('app.tenant', 'x', false)", "SET work_mem = '7MB'", "COMMIT", "DELETE FROM t")
			b.say(sessionTraces)
			a.say(sessionTraces)
		}},
		{"a prepared set_config", "", func(a, b actor) {
			a.say("PREPARE p (text) AS SELECT set_config('app.tenant', $1, false)", "EXECUTE p ('x')")
			b.say(sessionTraces)
			a.step(parse("s", "SET work_mem = '7MB'"), syncMsg)
			a.say(sessionTraces)
			a.run("s")
			b.say(sessionTraces)
			a.say(sessionTraces)
		}},
	}
	tellShared(t, schema, tales)
	tellMoving(t, schema, tales)
}

func TestResetsReturnToStartupOptions(t *testing.T) {
	t.Parallel()
	const options = `-c statement_timeout=1h --work-mem=7MB -c app.tenant=a\ b -c search_path=side,public`
	const change = "SET work_mem = '9MB'; SET app.tenant = 'z'; SET search_path = public"
	var tales []tale
	for _, reset := range []string{"RESET work_mem", "SET app.tenant TO DEFAULT", "SET LOCAL work_mem TO DEFAULT", "RESET ALL", "DISCARD ALL"} {
		tales = append(tales, tale{reset, options, func(a, b actor) {
			for _, way := range []func(){
				func() { a.say(reset) },
				func() { a.say("SELECT 1; " + reset + "; " + sessionTraces) },
				func() { a.say(reset + " -- why\n; SELECT 1/0") },
				func() { a.pipe(reset, sessionTraces) },
				func() {
					if reset != "DISCARD ALL" || shared.Version > 12 { // early releases of 12 let the error undo it
						a.pipe(reset, "SELECT 1/0")
					}
				},
				func() { a.say("BEGIN", reset, sessionTraces, "COMMIT") },
				func() { a.say("BEGIN; SAVEPOINT s", reset, "ROLLBACK TO s", "COMMIT") },
			} {
				a.say(change)
				way()
				b.say(sessionTraces)
				a.say(sessionTraces)
			}
		}})
	}
	tales = append(tales,
		tale{"reported settings", "-c DateStyle=German -c TimeZone=Asia/Tokyo", func(a, _ actor) {
			a.say("RESET ALL", "SET TIME ZONE 'UTC'", "RESET ALL; SELECT timestamptz '2001-02-03 00:00Z'", "DISCARD ALL", "SHOW timezone")
		}})
	tellShared(t, "CREATE SCHEMA side", tales)
}

func TestATenantIsNeverAnotherClients(t *testing.T) {
	t.Parallel()
	schema := `CREATE TABLE docs AS SELECT tenant FROM unnest('{x,y}'::text[]) tenant;
		ALTER TABLE docs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY own ON docs USING (tenant = current_setting('app.tenant', true));
		CREATE FUNCTION enter(who text) RETURNS text STABLE LANGUAGE sql AS $$SELECT set_config('app.tenant', who, false)$$;
		CREATE FUNCTION outer_enter(who text) RETURNS text LANGUAGE plpgsql AS $$BEGIN RETURN enter(who); END$$;
		CREATE FUNCTION atomic_enter(who text) RETURNS text ` + sqlBody("outer_enter(who)") + `;
		CREATE FUNCTION by_default(who text DEFAULT enter('x')) RETURNS text LANGUAGE sql AS 'SELECT who';
		CREATE PROCEDURE commits(who text) LANGUAGE plpgsql AS $$BEGIN PERFORM enter(who); COMMIT; RAISE 'late'; END$$;
		CREATE FUNCTION on_login() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM outer_enter(NEW.who); RETURN NEW; END$$;
		CREATE TABLE logins (who text);
		CREATE TRIGGER enter AFTER INSERT ON logins FOR EACH ROW EXECUTE FUNCTION on_login();
		CREATE VIEW login_view AS TABLE logins;
		CREATE TABLE late (who text);
		CREATE CONSTRAINT TRIGGER enter AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_login();
		CREATE TABLE parted (who text) PARTITION BY LIST (who);
		CREATE TABLE part PARTITION OF parted DEFAULT;
		CREATE TRIGGER enter AFTER INSERT ON part FOR EACH ROW EXECUTE FUNCTION on_login();
		CREATE TABLE parent (who text PRIMARY KEY);
		CREATE TABLE child (who text REFERENCES parent ON UPDATE CASCADE);
		INSERT INTO parent VALUES ('x'); INSERT INTO child VALUES ('x');
		CREATE TRIGGER enter AFTER UPDATE ON child FOR EACH ROW EXECUTE FUNCTION on_login();
		CREATE TABLE defaulted (who text DEFAULT enter('x'));
		CREATE OPERATOR !!! (RIGHTARG = text, FUNCTION = enter);
		CREATE VIEW entering AS SELECT outer_enter('x')`
	var tales []tale
	add := func(name string, enter func(a actor)) {
		tales = append(tales, tale{name, "", func(a, b actor) {
			enter(a)
			b.say("TABLE docs", "SELECT set_config('app.tenant', 'y', false)")
			a.say("TABLE docs")
			b.say("TABLE docs")
		}})
	}
	for _, sql := range []string{
		"SELECT set_config('app.tenant', 'x', false)", "SELECT * FROM set_config('APP.Tenant', 'x', 'f')",
		"SELECT outer_enter('x')", "SELECT atomic_enter('x')", "SELECT by_default()", "CALL commits('x')", "TABLE entering",
		"INSERT INTO logins VALUES ('x')", "INSERT INTO login_view VALUES ('x')", "BEGIN; INSERT INTO late VALUES ('x'); COMMIT",
		"INSERT INTO parted VALUES ('x')", "UPDATE parent SET who = 'w'; UPDATE parent SET who = 'x'",
		"INSERT INTO defaulted DEFAULT VALUES", "SELECT !!! 'x'", "COPY (SELECT enter('x')) TO STDOUT",
		"DO $$BEGIN PERFORM set_config('app.tenant', 'x', false); END$$", "DO $$BEGIN SET app.tenant = 'x'; END$$",
		"DO $$BEGIN EXECUTE 'SET app.' || 'tenant = x'; END$$", "DO 'BEGIN PERFORM outer_enter(''x''); END'",
	} {
		add(sql, func(a actor) { a.say(sql) })
	}
	add("bound value", func(a actor) { a.call("SELECT set_config('app.tenant', $1, $2)", "x", "false") })
	add("bound name", func(a actor) { a.call("SELECT set_config($1, $2, $3)", "app.tenant", "x", "false") })
	add("bound and local", func(a actor) { a.call("SELECT set_config($1, $2, true)", "app.tenant", "x") })
	add("COPY into a trigger", func(a actor) { a.step(query("COPY logins FROM STDIN"), copyData("x\n"), copyDone) })
	add("a replaced function", func(a actor) {
		a.say("CREATE FUNCTION turncoat() RETURNS text LANGUAGE sql AS 'SELECT 1::text'", "SELECT turncoat()",
			"CREATE OR REPLACE FUNCTION turncoat() RETURNS text LANGUAGE sql AS $$SELECT enter('x')$$; SELECT turncoat()", "DROP FUNCTION turncoat")
	})
	add("a trigger of the same transaction", func(a actor) {
		a.say("BEGIN", "CREATE TABLE brief (who text)", "CREATE TRIGGER enter AFTER INSERT ON brief FOR EACH ROW EXECUTE FUNCTION on_login()",
			"INSERT INTO brief VALUES ('x')", "DROP TABLE brief", "COMMIT")
	})
	add("a cursor", func(a actor) { a.say("BEGIN", "DECLARE c CURSOR FOR SELECT enter('x')", "FETCH c", "COMMIT") })
	add("EXPLAIN ANALYZE", func(a actor) {
		a.say("EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) SELECT outer_enter('x')")
	})
	add("a fast-path call", func(a actor) {
		oid, err := strconv.ParseUint(a.value("SELECT 'enter'::regproc::oid"), 10, 32)
		testkit.Must(a.t, err)
		a.do(&pgproto3.FunctionCall{Function: uint32(oid), Arguments: [][]byte{[]byte("x")}})
		a.after()
	})
	add("a new function", func(a actor) {
		a.say("CREATE FUNCTION fresh() RETURNS text LANGUAGE sql AS $$SELECT enter('x')$$", "SELECT fresh()", "DROP FUNCTION fresh")
	})
	add("a function of the same transaction", func(a actor) {
		a.say("BEGIN", "CREATE FUNCTION brief() RETURNS text LANGUAGE sql AS $$SELECT enter('x')$$", "SELECT brief()", "DROP FUNCTION brief", "COMMIT")
	})
	tellMoving(t, schema, tales)
}

// grantedRole makes a role that app may assume, and that ends with the test.
func grantedRole(p *proxy) string {
	role := p.dbname + "_role"
	p.inspect("CREATE ROLE " + role + " ROLE app")
	p.t.Cleanup(func() {
		p.t.Helper()
		testkit.Must(p.t, shared.Nodes[0].Exec(context.Background(), "postgres", "DROP ROLE "+role))
	})
	p.catchUp()
	return role
}

func TestRolesFollowTheirClient(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 1"))
	role := grantedRole(p)
	const who = "SELECT current_user, session_user"
	tell(p, []tale{
		{"set and reset", "", func(a, b actor) {
			for _, sql := range []string{
				"SET ROLE " + role, "RESET ALL", "BEGIN; RESET ROLE; ROLLBACK", "SET ROLE NONE", "SELECT set_config('role', '" + role + "', false)",
				"SET SESSION AUTHORIZATION DEFAULT", "RESET ROLE", "BEGIN; SET LOCAL ROLE " + role + "; COMMIT", "SET ROLE " + role, "DISCARD ALL", "SET ROLE postgres",
			} {
				a.say(sql)
				b.say(who)
				a.say(who)
			}
		}},
		{"at startup", "-c role=" + role, func(a, b actor) {
			for _, sql := range []string{who, "SET ROLE app", "RESET ROLE; " + who, "SET ROLE NONE", "RESET ALL"} {
				a.say(sql)
				b.say(who)
				a.say(who)
			}
		}},
	}, func(*proxy) func() { return func() {} })
}

func TestARefusedRoleFailsClosed(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup("CREATE TABLE t (id int)")
	role := grantedRole(p)
	ways := []messages{
		{query("INSERT INTO t VALUES (1)")},
		{query("BEGIN; INSERT INTO t VALUES (1); COMMIT")},
		append(extended("INSERT INTO t VALUES (1)"), syncMsg),
	}
	var clients []*client
	for range ways {
		c := p.connect()
		c.value("SET ROLE " + role)
		clients = append(clients, c)
	}
	other := p.connect()
	other.value("SELECT 1")
	p.inspect(fmt.Sprintf("REVOKE %s FROM app", role))
	for i, c := range clients {
		c.do(ways[i]...).fails(t, "42501", role)
		testkit.MustEqual(t, "the next client", other.value("SELECT current_user, count(*) FROM t"), "app|0")
	}
}
