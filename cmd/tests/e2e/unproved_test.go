package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
)

var hiddenSeeds = flag.Int("hidden.seeds", 4, "how many seeds TestNoClientSeesAnothersHiddenState plays")

// A hidingPlace is a way to reach the function hide() that a statement's text does not show.
type hidingPlace struct{ name, setup, sql string }

const asTrigger = `CREATE OR REPLACE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM hide(); RETURN NULL; END';`

var hidingPlaces = []hidingPlace{
	{"trigger", asTrigger + `CREATE TABLE a (id int); CREATE TRIGGER t AFTER INSERT ON a EXECUTE FUNCTION fire()`, "INSERT INTO a VALUES (1)"},
	{"default", `CREATE TABLE b (ok bool DEFAULT hide())`, "INSERT INTO b DEFAULT VALUES"},
	{"policy", `CREATE TABLE c AS SELECT 1; ALTER TABLE c ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		CREATE POLICY p ON c USING (hide())`, "TABLE c"},
	{"cast", `CREATE TYPE d AS ENUM ('x'); CREATE FUNCTION to_bool(d) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN hide(); END';
		CREATE CAST (d AS bool) WITH FUNCTION to_bool(d)`, "SELECT 'x'::d::bool"},
	{"domain check", `CREATE DOMAIN e AS int CHECK (hide())`, "SELECT 1::e"},
	{"domain default", `CREATE DOMAIN f AS bool DEFAULT hide(); CREATE TABLE ff (ok f)`, "INSERT INTO ff DEFAULT VALUES"},
	{"operator", `CREATE FUNCTION g(int, int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN hide(); END';
		CREATE OPERATOR <+> (LEFTARG = int, RIGHTARG = int, FUNCTION = g)`, "SELECT 1 <+> 2"},
	{"format", `CREATE FUNCTION h(f text) RETURNS void STABLE LANGUAGE plpgsql AS $$BEGIN EXECUTE format('select %I()', f); END$$`, "SELECT h('hide')"},
	{"concatenation", `CREATE FUNCTION i(e text) RETURNS void STABLE LANGUAGE plpgsql AS $$BEGIN EXECUTE 'select ' || e; END$$`, "SELECT i('hide()')"},
	{"query_to_xml", `SELECT`, "SELECT query_to_xml('select hide()', true, true, '')"},
	{"cascade", asTrigger + `CREATE TABLE j (id int PRIMARY KEY); CREATE TABLE jj (id int REFERENCES j);
		CREATE TRIGGER t AFTER TRUNCATE ON jj EXECUTE FUNCTION fire()`, "TRUNCATE j CASCADE"},
	{"column syntax", `CREATE TABLE k AS SELECT 1; CREATE FUNCTION l(k) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN hide(); END'`, "SELECT k.l FROM k"},
}

// hide makes the function hide(), which evaluates an expression.
func hide(expression string) string {
	return "CREATE OR REPLACE FUNCTION hide() RETURNS bool STABLE LANGUAGE plpgsql AS $$BEGIN PERFORM " + expression + "; RETURN true; END$$;"
}

const (
	setTenant  = "set_config('app.tenant', 'secret', false)"
	showTenant = "SELECT coalesce(current_setting('app.tenant', true), '')"
)

func TestAClientKeepsWhatHiddenCodeDoesAndNoOtherGetsIt(t *testing.T) {
	t.Parallel()
	for _, place := range hidingPlaces {
		t.Run(place.name, func(t *testing.T) {
			t.Parallel()
			p := start(t, database("pool_size = 2", "max_pinned = 1", `route = "primary"`))
			p.setup(hide(setTenant) + place.setup)
			a, b := p.connect(), p.connect()
			a.value(place.sql)
			testkit.WantEqual(t, "the other's tenant", b.value(showTenant), "")
			testkit.WantEqual(t, "its own tenant", a.value(showTenant), "secret")

			a.value(hide("pg_advisory_lock(7)"))
			a.value(place.sql)
			testkit.WantEqual(t, "the other got the lock", b.value("SELECT pg_try_advisory_xact_lock(7)"), "f")
			a.value("SELECT pg_advisory_unlock_all()")
			testkit.WantEqual(t, "the other got the lock afterwards", b.value("SELECT pg_try_advisory_xact_lock(7)"), "t")
		})
	}
}

// blindCatalog makes every look-up fail.
func (p *proxy) blindCatalog() {
	p.t.Helper()
	p.inspect("ALTER FUNCTION pg_catalog.hashname(name) RENAME TO gone")
	p.catchUp()
}

// hiddenChanges take a client's own value for MARK.
var hiddenChanges = []string{
	"set_config('app.tenant', 'MARK', false)",
	"1; EXECUTE format('SELECT %I(%L, %L, false)', reverse('gifnoc_tes'), reverse('detupmoc.ppa'), 'MARK')",
	"1; EXECUTE format('SELECT %I(%L, %L, false)', reverse('gifnoc_tes'), reverse('tuoemit_kcol'), 'MARK')",
}

const showHidden = `SELECT concat_ws(' ', current_setting('app.tenant', true), current_setting(reverse('detupmoc.ppa'), true),
	nullif(current_setting(reverse('tuoemit_kcol')), '0'))`

func TestNoClientSeesAnothersHiddenState(t *testing.T) {
	t.Parallel()
	for seed := range *hiddenSeeds {
		route, blind := []string{"primary", "auto"}[seed%2], seed/2%2 == 1
		t.Run(fmt.Sprintf("seed %d, route %s, blind %t", seed, route, blind), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			p := start(t, database("pool_size = 1", fmt.Sprintf("route = %q", route), `consistency = "session"`))
			if blind {
				p.blindCatalog()
			}
			migrator := p.connect()
			migrate := func(sql string) {
				migrator.value(sql)
				p.catchUp()
			}
			migrate(hide("1"))
			// They all have the same settings, so that no replay hides a missing reset.
			clients := []*client{p.connect(), p.connect(), p.connect()}
			places := random.Perm(len(hidingPlaces))
			built, seen := 0, 0
			for range 150 {
				testkit.MustEqual(t, "pinned clients", p.metric("pgtandem_pinned_clients"), 0)
				i := random.IntN(len(clients))
				switch c, mark, roll := clients[i], strconv.Itoa(i+11)+"s", random.IntN(20); {
				case built == 0, roll == 0 && built < len(places):
					migrate(hidingPlaces[places[built]].setup)
					built++
				case roll == 1:
					c.close()
					clients[i] = p.connect()
				case roll < 10:
					change := hiddenChanges[random.IntN(len(hiddenChanges))]
					migrate(hide(strings.Replace(change, "MARK", mark, 1)))
					c.queue(extended(hidingPlaces[places[random.IntN(built)]].sql)...).do(syncMsg).value(t)
				default:
					for value := range strings.FieldsSeq(c.value(showHidden)) {
						testkit.MustEqual(t, "a value that client "+mark+" sees", value, mark)
						seen++
					}
				}
			}
			if seen == 0 {
				t.Error("no client saw even its own changes")
			}
			if route == "auto" && !blind && p.routedFor("read") == 0 {
				t.Error("nothing ran on a replica")
			}
		})
	}
}

func TestAnUnreadableCatalogCausesNoLeakAndNoPin(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(hide(setTenant) + hidingPlaces[0].setup)
	p.blindCatalog()
	a, b := p.connect(), p.connect()
	a.value(hidingPlaces[0].sql)
	a.value("SELECT lower('A'), hide()")
	testkit.WantEqual(t, "the other's tenant", b.value(showTenant), "")
}

func TestHiddenCodeKeepsItsRoleTablesAndStatementsToItself(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", "max_pinned = 1", `route = "primary"`))
	p.inspect("CREATE ROLE " + p.dbname + " ROLE app")
	p.setup(`CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse(sql); END'`)
	for _, test := range []struct{ hidden, probe string }{
		{"SET ROLE " + p.dbname, "SELECT current_user"},
		{"SET search_path = pg_catalog", "SHOW search_path"},
		{"SET TimeZone = ''Asia/Tokyo''", "SHOW TimeZone"},
		{"CREATE TEMP TABLE mine ()", "TABLE mine"},
		{"PREPARE mine AS SELECT 1", "EXECUTE mine"},
		{"DEALLOCATE ALL", "SELECT 1"},
	} {
		p.same(func(connect func(...string) *client) {
			a, b := connect(), connect()
			b.do(parse("s", "SELECT 2"), syncMsg)
			b.query("SELECT run(reverse('SELECT'))")
			a.query("SELECT run(reverse('" + test.hidden + "'))")
			b.query(test.probe)
			a.query(test.probe)
			b.do(bind("s"), &pgproto3.Execute{}, syncMsg)
		})
		p.awaitMetric(0, "pgtandem_pinned_clients")
	}
}

func TestAnEventTriggersSettingStaysWithItsClient(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.inspect(`CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN PERFORM ` + setTenant + `; END$$;
		CREATE EVENT TRIGGER e ON ddl_command_end EXECUTE FUNCTION on_ddl()`)
	a, b := p.connect(), p.connect()
	a.value("CREATE TABLE t ()")
	testkit.WantEqual(t, "the other's tenant", b.value(showTenant), "")
	testkit.WantEqual(t, "its own tenant", a.value(showTenant), "secret")
}

func TestAnInsertThatWaitedBehindCreateTriggerLeaksNothing(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", `route = "primary"`))
	p.setup(hide(setTenant) + asTrigger + "CREATE TABLE a (id int)")
	writer, migrator := p.connect(), p.connect()
	writer.value("INSERT INTO a VALUES (1)")
	migrator.value("BEGIN; CREATE TRIGGER t AFTER INSERT ON a EXECUTE FUNCTION fire()")
	writer.send(query("INSERT INTO a VALUES (2)"))
	p.awaitBackends(1, "wait_event_type = 'Lock'")
	migrator.value("COMMIT")
	writer.collect(1).value(t)
	for _, c := range []*client{p.connect(), migrator} { // between them they hold both connections
		c.value("BEGIN")
		testkit.WantEqual(t, "another's tenant", c.value(showTenant), "")
	}
}

func TestDDLPastTheProxyHasItsServersReset(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"once it is noticed": `catalog_refresh = "50ms"`, "at once": "reset_between_clients = true"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, poolOfOne, database(key))
			p.setup(hide("1"))
			a, b := p.connect(), p.connect()
			a.value("SELECT hide()")
			p.setup(hide(setTenant))
			a.value("SELECT hide()")
			unseen := func() error { return testkit.Equal("the other's tenant", b.value(showTenant), "") }
			if name == "at once" {
				testkit.Must(t, unseen())
			}
			testkit.Eventually(t, func() error {
				a.value("SELECT 1")
				return unseen()
			})
		})
	}
}

func TestPortalsWhoseNamesAreClippedAlikeAreOne(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	name := strings.Repeat("p", 63)
	p.same(func(connect func(...string) *client) {
		a, b := connect(), connect()
		a.do(parse("", "SET app.tenant = 'secret'"), &pgproto3.Bind{DestinationPortal: name + "a"}, &pgproto3.Execute{Portal: name + "b"}, syncMsg)
		b.query(showTenant)
		a.query(showTenant)
	})
}

func TestAPlanHoldsNoOtherClientsValues(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(`CREATE FUNCTION tenant() RETURNS text IMMUTABLE LANGUAGE sql AS $$SELECT current_setting('app.tenant')$$;
		CREATE TABLE rows AS SELECT unnest('{a,b}'::text[]) AS owner;
		ALTER TABLE rows ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON rows USING (owner = tenant())`)
	run := func(c *client, name string) string { return c.do(bind(name), &pgproto3.Execute{}, syncMsg).value(t) }
	a, b := p.connect("options=-c%20app.tenant%3Da"), p.connect("options=-c%20app.tenant%3Db")
	for _, c := range []*client{a, b} {
		c.do(parse("own", "TABLE rows"), describe("own"), syncMsg).value(t)
	}
	for range 3 {
		testkit.WantEqual(t, "the row of a", run(a, "own"), "a")
		testkit.WantEqual(t, "the row of b", run(b, "own"), "b")
	}

	a.do(parse("then", "SELECT 'now'::timestamptz"), syncMsg).value(t)
	then := run(a, "then")
	b.do(parse("then", "SELECT 'now'::timestamptz"), syncMsg).value(t)
	testkit.WantEqual(t, "the time of its own Parse", run(a, "then"), then)
}

func TestAnOperatorThatNeedsThePrimaryGetsIt(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup(`CREATE FUNCTION standby(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT pg_is_in_recovery()';
		CREATE OPERATOR <?> (RIGHTARG = int, FUNCTION = standby)`)
	testkit.WantEqual(t, "ran on a standby", p.connect().value("SELECT <?> 1"), "f")
}

func TestWhatVacuumWritesIsReadAtOnce(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup("CREATE TABLE t (id int) WITH (autovacuum_enabled = off)")
	c := p.connect()
	for rows := 1; rows <= 10; rows++ {
		c.value("INSERT INTO t VALUES (1)")
		c.value("VACUUM t")
		testkit.MustEqual(t, "reltuples", c.value("SELECT reltuples FROM pg_class WHERE relname = 't'"), strconv.Itoa(rows))
	}
}

func TestAStatefulFunctionPins(t *testing.T) {
	t.Parallel()
	p := start(t, database("pool_size = 2", `route = "primary"`))
	p.setup("CREATE FUNCTION hypopg_create_index(text) RETURNS int LANGUAGE sql AS $$SELECT 1$$")
	p.connect().value("SELECT hypopg_create_index('')")
	p.awaitMetric(1, "pgtandem_pinned_clients", `reason="unknown_state"`)
}

func TestARefusedDropDatabaseClosesNothing(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	c := p.connect()
	pid := c.value("SELECT " + realPID)
	p.dial(p.dsn("other")).query("DROP DATABASE "+p.dbname).fails(t, "42501", "owner")
	testkit.WantEqual(t, "the backend", c.value("SELECT "+realPID), pid)
}

func TestCodeThatAParseRunsLeaksNothing(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(hide(setTenant) + "CREATE DOMAIN checked AS int CHECK (hide())")
	a, b := p.connect(), p.connect()
	a.do(parse("s", "SELECT '{1}'::checked[]"), syncMsg).value(t)
	testkit.WantEqual(t, "the other's tenant", b.value(showTenant), "")
	testkit.WantEqual(t, "its own tenant", a.value(showTenant), "secret")
}

func TestAHiddenDeallocateCostsNoOtherClientItsStatement(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(`CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse(sql); END'`)
	a, b := p.connect(), p.connect()
	b.do(parse("s", "SELECT 2"), syncMsg).value(t)
	a.value("SELECT run(reverse('DEALLOCATE ALL'))")
	testkit.WantEqual(t, "the other's statement", b.do(bind("s"), execute, syncMsg).value(t), "2")
}

func TestAClientIsToldOfAParameterThatItSetsToItsPredecessorsValue(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(`CREATE FUNCTION run(sql text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE reverse(sql); END'`)
	for _, sql := range []string{"SET application_name = b", "SELECT run('b = eman_noitacilppa TES')", "SELECT 1/0"} {
		p.same(func(connect func(...string) *client) {
			a, b := connect("application_name=a"), connect("application_name=b")
			b.query("SELECT 1")
			a.query(sql)
			b.query("SHOW application_name")
			a.query("SHOW application_name")
		})
	}
}

func TestASessionWithHugeSettingsStaysOnItsServer(t *testing.T) {
	t.Parallel()
	var many strings.Builder
	for i := range 600 {
		fmt.Fprintf(&many, "SET app.s%d = 1;", i)
	}
	for sql, probe := range map[string]string{
		"SELECT length(set_config('app.big', repeat('x', 1000000), false))": "SELECT length(current_setting('app.big')) / 1000000",
		many.String(): "SHOW app.s599",
	} {
		p := start(t, database("pool_size = 2"))
		c := p.connect()
		c.value(sql)
		p.awaitMetric(1, "pgtandem_pinned_clients", `reason="unknown_state"`)
		testkit.WantEqual(t, "its setting", c.value(probe), "1")
	}
}

func TestPortalsOfCommandsAreLimited(t *testing.T) {
	t.Parallel()
	c := start(t).connect()
	c.queue(parse("", "SET app.a = 1"))
	for i := range 1001 {
		c.queue(&pgproto3.Bind{DestinationPortal: strconv.Itoa(i)})
	}
	c.do(syncMsg).fails(t, "54000", "portals")
	testkit.WantEqual(t, "it goes on", c.value("SELECT 1"), "1")
}

func TestATableThatOnlyItsTransactionSeesLeaksNothing(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne)
	p.setup(hide(setTenant) + "CREATE TABLE t (ok bool); CREATE TABLE model (id serial, ok bool DEFAULT hide())")
	p.same(func(connect func(...string) *client) {
		a, b := connect(), connect()
		a.query("INSERT INTO t DEFAULT VALUES")
		a.query("BEGIN; CREATE TEMP TABLE t (LIKE model INCLUDING DEFAULTS) ON COMMIT DROP; INSERT INTO t DEFAULT VALUES; COMMIT")
		b.query(showTenant)
		b.query("SELECT lastval()")
		a.query(showTenant)
	})
}

func TestTurnsThatShareACheckKeepTheirStateAndLeakNone(t *testing.T) {
	t.Parallel()
	const turns = 50
	p := start(t, database("pool_size = 1", `route = "primary"`))
	p.setup(`CREATE FUNCTION swap(v text) RETURNS text LANGUAGE plpgsql AS $$
		DECLARE old text := coalesce(current_setting('app.tenant', true), '');
		BEGIN EXECUTE format('SELECT %I(%L, %L, false)', 'set_config', 'app.tenant', v); RETURN old; END$$`)
	holder, clients := p.connect(), []*client{p.connect(), p.connect(), p.connect()}
	holder.value("BEGIN; SELECT swap('holder')")
	for i, c := range clients {
		for turn := range turns {
			c.queue(query(fmt.Sprintf("SELECT swap('%d.%d')", i, turn)))
		}
		c.send()
	}
	p.awaitMetric(len(clients), "pgtandem_database_waiting_clients")
	holder.value("COMMIT")
	for i, c := range clients {
		want := ""
		for turn := range turns {
			testkit.MustEqual(t, "the tenant", c.collect(1).value(t), want)
			want = fmt.Sprintf("%d.%d", i, turn)
		}
	}
	if checks := p.metric("pgtandem_unproved_turns_total"); checks >= turns*len(clients) {
		t.Errorf("%d turns took %d checks", turns*len(clients), checks)
	}
}
