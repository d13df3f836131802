package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"pgtandem/bench/internal/driver"
	"pgtandem/deploy/sandbox"
)

// A workload is one kind of load, with the contenders that its targets need.
type workload struct {
	name, about string
	clients     int // 0 means as many as allowed
	contenders  []string
	// trial makes one run.
	trial func(b *bench, ctx context.Context, w workload, e *endpoint) (sample, error)

	// args and input are for pgbench. Without args the built-in driver runs script.
	args   []string
	input  string
	script func(w workload, scale int) driver.Script

	protocol driver.Protocol
	auth     string // the login method that is being measured, if any
	size     int    // bytes, statements, tuples, transactions, or the fixture's objects

	tls     bool          // both to the proxy and to the servers
	delay   time.Duration // of a round trip to the servers
	counted bool          // a relay counts what the servers are sent
	tenants bool          // each client has settings of its own, if the contender keeps them

	fixture   *fixture
	nodeLimit int // if set, pgtandem serves every database within so many connections

	writes    bool
	transfers bool // it is TPC-B, whose balances are checked after each run
	once      bool // one round is enough, and long
	localOnly bool // it measures only the proxy's process
}

func (w workload) method() string { return cmp.Or(w.auth, driver.Trust) }

func (w workload) relayed() bool { return w.delay > 0 || w.counted }

func (w workload) login() (user, password string) {
	if w.auth == driver.SCRAM {
		return sandbox.OtherUser, sandbox.OtherPassword
	}
	return sandbox.AppUser, sandbox.AppPassword
}

func (w workload) sslMode() string {
	if w.tls {
		return "require"
	}
	return "disable"
}

// describe says what ran.
func (w workload) describe() string {
	if w.args != nil {
		return fmt.Sprintf("%s; pgbench %s -c %d", w.about, strings.Join(w.args, " "), w.clients)
	}
	return fmt.Sprintf("%s; built-in driver, clients: %s", w.about, formatNumber(float64(w.clients)))
}

var workloads = []workload{
	selects(driver.Simple, directBest, pgbouncer, twoBouncers, stack, unbatched, subject),
	selects(driver.Extended, directBest, pgbouncer, subject),
	selects(driver.Prepared, directBest, pgbouncer, subject),
	selectTLS(),
	sweep("25", 25, directBest),
	sweep("100", 100),
	sweep("1000", 1000),
	sweep("10000", 10000),
	sweep("max", 0),
	tpcb(driver.Simple, 64),
	tpcb(driver.Simple, 512),
	tpcb(driver.Prepared, 64),
	tpcb(driver.Prepared, 512),
	{
		name: "mixed", about: "90% reads and 10% writes", clients: 1000, contenders: []string{pgbouncer, global, subject},
		trial: (*bench).throughput, protocol: driver.Simple, script: scaled(driver.Mixed), writes: true,
		args:  []string{"-b", "select-only@9", "-f", "-@1"},
		input: updateAccount,
	},
	framework("reads", "three point reads", 25, readAccount),
	framework("reads", "three point reads", 500, readAccount),
	framework("writes", "two point reads and then an update", 25, updateAccount),
	framework("writes", "two point reads and then an update", 500, updateAccount),
	{
		name: "serial", about: "inserts into a table with a serial column", clients: 64, contenders: []string{pgbouncer, subject},
		trial: (*bench).throughput, fixture: fixtureOf("CREATE SCHEMA fixture; CREATE TABLE fixture.orders (id serial PRIMARY KEY, amount int)"), writes: true,
		args: []string{"-f", "-"}, input: insertOrder,
	},
	connect("trust", driver.Trust),
	connect("scram", driver.SCRAM),
	// pgbench spends more on deriving SCRAM's keys than any contender on the whole transaction.
	{
		name: "connect-scram-cached", about: "a new connection per transaction, scram-sha-256 with the client's keys derived once",
		clients: 60, contenders: []string{direct, pgbouncer, subject}, trial: (*bench).throughput, auth: driver.SCRAM, writes: true,
		script: func(_ workload, scale int) driver.Script { return driver.Reconnect(scale) },
	},
	{
		name: "one-client", about: "point reads by one client", clients: 1, contenders: []string{pgbouncer, subject},
		trial: (*bench).throughput, protocol: driver.Simple, script: scaled(driver.Select), args: []string{"-S"},
	},
	orm(25),
	orm(1000),
	tenantReads(),
	delayed("select-25", 25, selects(driver.Simple)),
	delayed("select-1000", 1000, selects(driver.Simple)),
	delayed("tpcb", 64, tpcb(driver.Simple, 64)),
	pipeline("delay-pipeline", "point reads", false),
	pipeline("delay-pipeline-writes", "updates", true),
	counted(sweep("25", 25), 5000),
	counted(selects(driver.Simple), 10000),
	counted(tpcb(driver.Simple, 64), 1280),
	counted(tpcb(driver.Prepared, 64), 1280),
	counted(orm(25), 5000),
	counted(tenantReads(), 10000),
	bulk("copy-in", "COPY of 1 GB into an unlogged table", 1e9, driver.CopyIn),
	bulk("copy-out", "COPY of 1 GB out of a query", 1e9, driver.CopyOut),
	bulk("big-row", "a row of 500 MB", 500e6, driver.Row),
	{
		name: "idle", about: "clients that have each run a query and then wait", clients: 10000, contenders: []string{subject},
		trial: (*bench).idle, localOnly: true,
	},
	{
		name: "logins", about: "SCRAM logins at once, beside running clients", clients: 1000, contenders: []string{subject},
		trial: (*bench).logins, auth: driver.SCRAM,
	},
	{
		name: "shapes", about: "a million distinct statements", clients: 10, contenders: []string{subject},
		trial: (*bench).shapes, size: 1e6, once: true, localOnly: true,
	},
	inList(500),
	inList(5000),
	{
		name: "audit", about: "inserts into a table whose audit trigger uses EXECUTE format(...)", clients: 64,
		contenders: []string{pgbouncer, subject}, trial: (*bench).throughput, fixture: fixtureOf(auditSQL), writes: true,
		args: []string{"-f", "-"}, input: insertOrder,
	},
	{
		name: "add-partitions", about: "400 times CREATE TABLE ... PARTITION OF", clients: 1,
		contenders: []string{direct, subject}, trial: (*bench).addPartitions, fixture: fixtureOf(parentSQL), size: 400, writes: true,
	},
	schemas(200),
	schemas(2000),
	partitions(100),
	partitions(1000),
	databases(50, 5),
	databases(500, 50),
}

func scaled(script func(driver.Protocol, int) driver.Script) func(workload, int) driver.Script {
	return func(w workload, scale int) driver.Script { return script(w.protocol, scale) }
}

func sized(script func(int) driver.Script) func(workload, int) driver.Script {
	return func(w workload, _ int) driver.Script { return script(w.size) }
}

func selects(p driver.Protocol, contenders ...string) workload {
	return workload{
		name: "select-" + string(p), about: "point reads, " + string(p), clients: 1000, contenders: contenders,
		trial: (*bench).throughput, protocol: p, script: scaled(driver.Select), args: []string{"-S", "-M", string(p)},
	}
}

func selectTLS() workload {
	w := selects(driver.Simple, pgbouncer, subject)
	w.name, w.about, w.tls = "select-tls", w.about+", TLS on both sides", true
	return w
}

func tenantReads() workload {
	return workload{
		name: "tenants", about: "point reads, each client with its own application_name and tenant setting, which the peers' clients lack",
		clients: 1000, contenders: []string{pgbouncer, subject}, trial: (*bench).throughput, protocol: driver.Simple, tenants: true,
		script: func(w workload, scale int) driver.Script {
			if w.tenants {
				return driver.Select(w.protocol, scale).AsTenants()
			}
			return driver.Select(w.protocol, scale)
		},
	}
}

func orm(clients int) workload {
	return workload{
		name: fmt.Sprint("orm-", clients), about: "an ORM's mix of look-ups, lists, joins and 10% writes, extended",
		clients: clients, contenders: []string{pgbouncer, subject}, trial: (*bench).throughput, protocol: driver.Extended,
		script: func(w workload, _ int) driver.Script { return driver.ORM(w.protocol) }, fixture: fixtureOf(driver.ShopSQL), writes: true,
	}
}

// These are pieces of scripts for pgbench.
const (
	pickAccount   = "\\set aid random(1, 100000 * :scale)\n"
	readAccount   = pickAccount + "SELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n"
	updateAccount = pickAccount + "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;\n"
	insertOrder   = "\\set amount random(1, 100000)\nINSERT INTO fixture.orders (amount) VALUES (:amount);\n"
)

// framework is a transaction that begins with two reads, as a web framework wraps around a request.
func framework(name, about string, clients int, last string) workload {
	return workload{
		name: fmt.Sprintf("framework-%s-%d", name, clients), about: "transactions of " + about, clients: clients,
		contenders: []string{pgbouncer, subject}, trial: (*bench).throughput, writes: last != readAccount,
		args: []string{"-f", "-"}, input: "BEGIN;\n" + readAccount + readAccount + last + "COMMIT;\n",
	}
}

// networkDelay is a round trip between two zones of a region.
const networkDelay = time.Millisecond

func delayed(name string, clients int, w workload) workload {
	w.name, w.about = "delay-"+name, fmt.Sprintf("%s, servers %s away", w.about, networkDelay)
	w.clients, w.contenders, w.delay = clients, []string{pgbouncer, subject}, networkDelay
	return w
}

func pipeline(name, requests string, writes bool) workload {
	const length = 100
	return workload{
		name: name, about: fmt.Sprintf("pipelines of %d %s with a Sync each, servers %s away", length, requests, networkDelay),
		clients: 1, contenders: []string{direct, subject}, trial: (*bench).throughput, delay: networkDelay, writes: writes,
		script: func(_ workload, scale int) driver.Script { return driver.Pipeline(length, writes, scale) },
	}
}

// counted is a workload's untimed twin, so that counting slows no timed run.
func counted(w workload, transactions int) workload {
	w.name, w.about = "count-"+w.name, "counts per transaction of "+w.name
	w.contenders, w.trial, w.args, w.size, w.counted = []string{pgbouncer, subject}, (*bench).counts, nil, transactions, true
	return w
}

// sweepPrefix begins the names of the chart's workloads.
const sweepPrefix = "sweep-"

func sweep(name string, clients int, others ...string) workload {
	w := selects(driver.Simple, append(others, pgbouncer, subject)...)
	w.name, w.clients, w.args = sweepPrefix+name, clients, nil
	return w
}

func tpcb(p driver.Protocol, clients int) workload {
	w := workload{
		name: fmt.Sprintf("tpcb-%s-%d", p, clients), about: "TPC-B, " + string(p) + ", balances checked",
		clients: clients, contenders: []string{pgbouncer, stack, subject},
		trial: (*bench).throughput, protocol: p, script: scaled(driver.Transfer), args: []string{"-M", string(p)},
		writes: true, transfers: true,
	}
	if p == driver.Prepared {
		// pgbench blocks a thread on Parse while its other clients hold the whole
		// pool, and PgBouncer never answers.
		w.args = nil
	}
	return w
}

func connect(name, auth string) workload {
	return workload{
		name: "connect-" + name, about: "a new connection per transaction, " + auth, clients: 60,
		contenders: []string{direct, pgbouncer, subject}, trial: (*bench).throughput, args: []string{"-C", "-N"}, auth: auth, writes: true,
	}
}

func bulk(name, about string, bytes int, script func(int) driver.Script) workload {
	return workload{
		name: name, about: about, clients: 1, contenders: []string{direct, subject},
		trial: (*bench).bulk, script: sized(script), size: bytes, writes: name == "copy-in",
	}
}

func inList(tuples int) workload {
	return workload{
		name: fmt.Sprint("in-list-", tuples), about: fmt.Sprintf("distinct statements with an IN list of %d tuples", tuples),
		clients: 2, contenders: []string{subject}, trial: (*bench).inLists, script: sized(driver.InList), size: tuples,
	}
}

func schemas(n int) workload {
	return workload{
		name: fmt.Sprint("schemas-", n), about: fmt.Sprintf("a tenant in each of %d schemas of %d tables with triggers, on a lone primary", n, tablesPerTenant),
		clients: n, contenders: []string{subject}, trial: tenantsWith(tablesPerTenant),
		fixture: &fixture{create: createSchemas, alone: true}, size: n, once: true,
	}
}

func partitions(n int) workload {
	return workload{
		name: fmt.Sprint("partitions-", n), about: fmt.Sprintf("inserts into a table of %d partitions with a trigger, on a lone primary", n),
		clients: 1, contenders: []string{direct, subject}, trial: tenantsWith(1),
		fixture: &fixture{create: createPartitions, alone: true}, size: n, once: true,
	}
}

func tenantsWith(tables int) func(*bench, context.Context, workload, *endpoint) (sample, error) {
	return func(b *bench, ctx context.Context, w workload, e *endpoint) (sample, error) {
		return b.tenants(ctx, w, e, tables)
	}
}

func databases(n, nodeLimit int) workload {
	return workload{
		name: fmt.Sprint("databases-", n), about: fmt.Sprintf("%d databases at once within a node limit of %d, on a lone primary", n, nodeLimit),
		clients: n, contenders: []string{subject}, trial: (*bench).databases,
		fixture: &fixture{create: createDatabases, alone: true}, size: n, nodeLimit: nodeLimit, once: true, localOnly: true,
	}
}
