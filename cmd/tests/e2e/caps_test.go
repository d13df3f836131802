package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

var onPrimary = database(`route = "primary"`)

const pooledBackends = "backend_type = 'client backend' AND usename IN ('app', 'other')"

func TestADatabasesConnectionCapHoldsForTwoUsers(t *testing.T) {
	t.Parallel()
	p := start(t, onPrimary, database("max_connections = 2"))
	p.setup("CREATE SEQUENCE entered; CREATE SEQUENCE gone; GRANT ALL ON entered, gone TO other")
	var clients sync.WaitGroup
	for i := range 8 {
		c := p.dial(p.dsn([]string{sandbox.AppUser, sandbox.OtherUser}[i%2]))
		clients.Go(func() {
			for range 10 {
				rows := c.query("SELECT nextval('entered') - (SELECT last_value FROM gone); SELECT pg_sleep(0.002); SELECT nextval('gone')").with("Row ")
				if running, _ := strconv.Atoi(rows[0]); running > 2 || len(rows) != 3 {
					t.Errorf("%d statements at once: %v", running, rows)
				}
			}
		})
	}
	clients.Wait()
	testkit.WantEqual(t, "within the cap", p.metric("pgtandem_server_connections") <= 2, true)
}

func TestAUsersLimits(t *testing.T) {
	t.Parallel()
	p := start(t, onPrimary, admins, block(`user "other"`, `pool_mode = "statement"`))
	second := block(`database "second"`, `cluster = "main"`, `route = "primary"`, fmt.Sprintf("dbname = %q", p.dbname))
	for _, c := range []struct{ limit, waitersDatabase string }{{"pool_size = 1", "app"}, {"max_connections = 1", "second"}} {
		p.reconfigure(append(slices.Clone(p.overrides), second, block(`user "app"`, c.limit))...)
		holder, waiter := p.connect(), p.connect("dbname="+c.waitersDatabase)
		holder.value("BEGIN; SELECT 1")
		waiter.send(query("SELECT 1"))
		p.awaitMetric(1, "pgtandem_queued_requests")
		p.dial(p.dsn(sandbox.OtherUser)).query("BEGIN").fails(t, "0A000", "statement pooling")
		holder.value("COMMIT")
		testkit.WantEqual(t, c.limit, waiter.collect(1).value(t), "1")
	}
	testkit.WantEqual(t, "SHOW USERS", p.operator().query("SHOW USERS").with("Row app|")[0], "||NULL|1|1|0|4")
}

func TestPinsLeaveAConnectionUnderACap(t *testing.T) {
	t.Parallel()
	p := start(t, onPrimary, database("max_connections = 2"))
	p.connect().value("CREATE TEMP TABLE x ()")
	second := p.dial(p.dsn(sandbox.OtherUser))
	p.during(front(`queue_timeout = "100ms"`), func() { second.query("CREATE TEMP TABLE x ()").fails(t, "53300", "") })
	second.value("SELECT 1")
}

func TestClientCaps(t *testing.T) {
	t.Parallel()
	p := start(t, database("max_clients = 2"), block(`user "app"`, "max_clients = 1"))
	try := func(user, params string) error { return runOnce(t.Context(), p.dsn(user)+params, "SELECT 1") }
	testkit.WantError(t, try(sandbox.AppUser, "&nonsense=1"), "nonsense") // and its place is free again
	first := p.connect()
	testkit.WantError(t, try(sandbox.AppUser, ""), `too many connections for role "app"`)
	p.dial(p.dsn(sandbox.OtherUser))
	testkit.WantError(t, try(sandbox.OtherUser, ""), `too many connections for database "app"`)
	first.close()
	testkit.Eventually(t, func() error { return try(sandbox.AppUser, "") })
}

func TestAMinimumAndAReserve(t *testing.T) {
	t.Parallel()
	p := start(t, onPrimary, database("pool_size = 2", "min_pool_size = 2", `server_idle_timeout = "1ms"`, "reserve_pool_size = 1", `reserve_pool_timeout = "50ms"`))
	clients := []*client{p.connect(), p.connect(), p.connect()}
	p.awaitMetric(2, "pgtandem_server_connections", `state="idle"`)
	for _, c := range clients {
		c.value("BEGIN; SELECT 1")
	}
	p.awaitBackends(3, pooledBackends)
	for _, c := range clients {
		c.value("COMMIT")
	}
	p.awaitBackends(2, pooledBackends)
}

func TestTransactionTimeout(t *testing.T) {
	t.Parallel()
	p := start(t)
	p.setup("CREATE TABLE t ()")
	idle, busy, single, unsynced, between := p.connect(), p.connect(), p.connect(), p.connect(), p.connect()
	between.value("SELECT 1")
	idle.value("BEGIN")
	busy.value("BEGIN; INSERT INTO t DEFAULT VALUES")
	single.send(query("INSERT INTO t SELECT FROM pg_sleep(600)"))
	busy.send(query("SELECT pg_sleep(600)"))
	unsynced.send(parse("", "INSERT INTO t DEFAULT VALUES"), bind(""), &pgproto3.Execute{}, &pgproto3.Flush{}).until("Complete")
	p.awaitSleepers(2)
	p.during(database(`transaction_timeout = "300ms"`), func() {
		for _, c := range []*client{idle, busy, single, unsynced} {
			c.until("FATAL").fails(t, "25P04", "transaction timeout")
		}
	})
	p.awaitSleepers(0)
	testkit.WantEqual(t, "rows", between.value("SELECT count(*) FROM t"), "0")
}

func TestSettingsThatEverySessionStartsWith(t *testing.T) {
	t.Parallel()
	p := start(t, poolOfOne, database(`settings = { TimeZone = "Asia/Tokyo", "app.note" = "it's; \\ text" }`))
	const show = "SELECT current_setting('timezone'), current_setting('app.note')"
	c, own := p.connect(), p.connect("timezone=UTC")
	for _, reset := range []string{"RESET ALL", "RESET timezone", "DISCARD ALL"} {
		c.value("SET timezone = 'Europe/Oslo'")
		testkit.WantEqual(t, "a client's own", own.value(show), `UTC|it's; \ text`)
		c.value(reset)
		testkit.WantEqual(t, "after "+reset, c.value(show), `Asia/Tokyo|it's; \ text`)
	}
	p.reconfigure(database(`settings = { work_mem = "much" }`))
	testkit.WantError(t, runOnce(t.Context(), p.dsn(sandbox.AppUser), "SELECT 1"), `invalid value for parameter "work_mem"`)
}
