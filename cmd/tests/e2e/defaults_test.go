package e2e

import (
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// readsOwnWrites fails if the client misses one of some writes, each behind prefix.
func (c *client) readsOwnWrites(prefix string, between func()) {
	c.t.Helper()
	for range 10 {
		between()
		want := c.value(prefix + "UPDATE counter SET n = n + 1 RETURNING n")
		testkit.MustEqual(c.t, "the counter", c.value("SELECT n FROM counter"), want)
	}
}

func TestCommitsBecomeAsynchronous(t *testing.T) {
	t.Parallel()
	// The monitor's probes are so rare that only a sample can notice the reload.
	p := startOn(t, ownCluster(t, sandbox.Options{Replicas: 1}), block(`cluster "main"`, block("monitor", `interval = "1h"`)))
	p.setup("CREATE TABLE counter AS SELECT 0 AS n")
	c, pinned := p.connect(), p.connect()
	pinned.value("CREATE TEMP TABLE pin ()")
	c.readsOwnWrites("", func() {})
	setSystem := func(value string) {
		p.inspect("ALTER SYSTEM SET synchronous_commit = " + value)
		p.inspect("SELECT pg_reload_conf()")
		testkit.Until(t, "the reload is done", func() bool { return p.inspect("SHOW synchronous_commit") == value })
	}

	setSystem("off")
	c.readsOwnWrites("", func() {})
	for i := range 5 {
		pinned.value("UPDATE counter SET n = " + strconv.Itoa(i))
		testkit.MustEqual(t, "a pinned client's write", c.value("SELECT n FROM counter"), strconv.Itoa(i))
	}
	c.readsOwnWrites("RESET ALL; ", func() { c.value("SET synchronous_commit = on") })

	setSystem("on")
	c = p.connect()
	c.readsOwnWrites("", func() {})
	p.inspect("ALTER ROLE app SET synchronous_commit = off")
	p.replaceConnections()
	testkit.Eventually(t, func() error {
		c = p.connect()
		return testkit.Equal("the role's default", c.value("/* pgtandem: primary */ SHOW synchronous_commit"), "off")
	})
	c.readsOwnWrites("", func() {})
}

// replaceConnections ends the pooled connections of app, without a word to the proxy.
func (p *proxy) replaceConnections() {
	p.t.Helper()
	p.catchUp()
	for _, n := range p.cluster.Nodes {
		testkit.Must(p.t, n.Terminate(p.t.Context(), "usename = 'app' AND datname = '"+p.dbname+"'"))
	}
	p.awaitMetric(0, "pgtandem_server_connections")
}

func TestASessionKeepsTheDefaultsOfItsLogin(t *testing.T) {
	t.Parallel()
	p := start(t, database(`replica_transactions = "until_write"`))
	p.setup("CREATE TABLE counter AS SELECT 0 AS n")
	c := p.connect()
	c.value("SELECT n FROM counter")
	alter := func(changes ...string) {
		for _, change := range changes {
			p.inspect("ALTER ROLE app IN DATABASE " + p.dbname + " " + change)
		}
		p.replaceConnections()
	}
	const state = `SELECT current_setting('transaction_isolation'), current_setting('statement_timeout'), current_setting('search_path'),
		timestamptz '2020-01-01 00:00+00', coalesce(current_setting('app.region', true), '') FROM public.counter`
	before := c.value(state)
	alter("SET default_transaction_isolation = 'repeatable read'", "SET statement_timeout = '7min'", "SET search_path = other, public",
		"SET TimeZone = 'Asia/Kathmandu'", "SET app.region = 'north'")
	const after = "repeatable read|7min|other, public|2020-01-01 05:45:00+05:45|north"
	var later *client
	testkit.Eventually(t, func() error {
		later = p.connect()
		return testkit.Equal("a later login", later.value(state), after)
	})
	check := func() {
		for _, first := range []string{"", "BEGIN; ", "ROLLBACK; RESET ALL; ", "/* pgtandem: primary */ "} {
			testkit.WantEqual(t, "the first client after "+first, c.value(first+state), before)
			testkit.WantEqual(t, "the later client after "+first, later.value(first+state), after)
		}
	}
	check()
	alter("RESET ALL")
	testkit.Eventually(t, func() error { return testkit.Equal("a last login", p.connect().value(state), before) })
	check()
}

func TestLoginTrigger(t *testing.T) {
	t.Parallel()
	testkit.SkipBefore(t, shared.Version, 17, "login triggers")
	p := start(t, poolOfOne)
	name, dsn := p.configuredRole("LOGIN")
	limited := p.newRole("limited", "NOLOGIN")
	p.inspect("GRANT " + limited + " TO " + name + `;
		CREATE SEQUENCE logins; GRANT ALL ON logins TO PUBLIC;
		CREATE FUNCTION greet() RETURNS event_trigger LANGUAGE plpgsql AS $$BEGIN
			IF session_user = '` + name + `' THEN
				RAISE NOTICE 'login %', nextval('logins');
				PERFORM set_config('app.tenant', '7', false), set_config('lock_timeout', '9s', false), set_config('role', '` + limited + `', false);
			END IF;
		END$$;
		CREATE EVENT TRIGGER greet ON login EXECUTE FUNCTION greet()`)

	const state = "SELECT current_setting('app.tenant'), current_setting('lock_timeout'), current_user"
	for _, change := range []string{"SET work_mem = '9MB'", "SET ROLE " + name, "RESET ROLE", "RESET lock_timeout", "RESET ALL", "DISCARD ALL", "CREATE TEMP TABLE t ()"} {
		other := p.dial(dsn)
		other.value(change)
		other.close()
		testkit.MustEqual(t, "after "+change, p.dial(dsn).value(state), "7|9s|"+limited)
	}

	config, err := pgconn.ParseConfig(dsn)
	testkit.Must(t, err)
	notices := map[string]bool{}
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { notices[n.Message] = true }
	for range 2 {
		conn, err := pgconn.ConnectConfig(t.Context(), config)
		testkit.Must(t, err)
		testkit.Must(t, conn.Close(t.Context()))
	}
	testkit.MustEqual(t, "different notices", len(notices), 2)
}

func TestReloadOfTheServer(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{Replicas: 1}))
	name, dsn := p.configuredRole("LOGIN")
	c, barred := p.connect(), p.dial(dsn)
	const backend = "BEGIN; SELECT " + realPID + "; COMMIT"
	pid := barred.value(backend)
	c.value("SELECT 1")

	p.inspect("ALTER ROLE " + name + " NOLOGIN")
	p.inspect("ALTER SYSTEM SET search_path = moved") // on the primary alone
	p.inspect("SELECT pg_reload_conf()")
	testkit.Eventually(t, func() error {
		return testkit.Equal("on the replica", c.value("SELECT pg_catalog.current_setting('search_path'), n FROM (VALUES (1)) v(n)"), "moved|1")
	})
	testkit.MustEqual(t, "a connection that cannot be replaced", barred.value(backend), pid)
}

// Its cluster is its own, because it changes the server's configuration.
func TestAnIdleSessionKeepsNoDefaultThatAReloadHasTakenBack(t *testing.T) {
	t.Parallel()
	p := startOn(t, ownCluster(t, sandbox.Options{}))
	const show = "SHOW synchronous_commit"
	idle := p.connect()
	change := func(sql, want string) {
		p.inspect(sql)
		p.inspect("SELECT pg_reload_conf()")
		p.replaceConnections()
		testkit.Eventually(t, func() error { return testkit.Equal("a new login after "+sql, p.connect().value(show), want) })
	}
	change("ALTER SYSTEM SET synchronous_commit = off", "off")
	testkit.WantEqual(t, "after a reload", idle.value(show), "off")
	change("ALTER SYSTEM RESET synchronous_commit", "on")
	change("ALTER ROLE app SET synchronous_commit = off", "off")
	testkit.WantEqual(t, "under the role's default", idle.value(show), "on")
	change("ALTER ROLE app RESET synchronous_commit", "on")
	testkit.WantEqual(t, "once that has gone", idle.value(show), "on")
}
