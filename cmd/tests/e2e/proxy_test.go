package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// A proxy is an appliance in this process. Its database "app" stands for a
// scratch database that the user app owns and no other test sees.
type proxy struct {
	*appliance.Appliance
	t         *testing.T
	cluster   *sandbox.Cluster
	dbname    string // on the servers
	log       *testkit.Log
	overrides []string // as given at the start
	clients   []*client
	paths     []string // that a reload reads
	drained   bool
}

var databases atomic.Int32

// start runs a proxy before the shared cluster until the test ends, and then
// checks for leaks. Each override is an HCL file read after the base one.
func start(t *testing.T, overrides ...string) *proxy {
	t.Helper()
	return startOn(t, shared, overrides...)
}

// database, front and routing make overrides of the given lines of HCL.
func database(lines ...string) string { return block(`database "app"`, lines...) }
func front(lines ...string) string    { return block("front", lines...) }
func routing(lines ...string) string  { return block("router", lines...) }

func block(head string, lines ...string) string {
	return head + " {\n" + strings.Join(lines, "\n") + "\n}\n"
}

// realPID is an expression for the process that runs it, whatever its client's id is.
const realPID = "(SELECT pid FROM pg_stat_get_activity(pg_backend_pid()))"

// readOnlyOnReplicas lets a read-only transaction stay on one replica.
var readOnlyOnReplicas = database(`replica_transactions = "read_only"`)

// poolOfOne makes all clients of one user share one server connection.
var poolOfOne = database("pool_size = 1", `route = "primary"`)

// startOn is start for another cluster, whose first node must be a running primary.
func startOn(t *testing.T, cluster *sandbox.Cluster, overrides ...string) *proxy {
	t.Helper()
	p := &proxy{t: t, cluster: cluster, dbname: fmt.Sprint("scratch", databases.Add(1)), log: new(testkit.Log), overrides: overrides}
	testkit.Must(t, cluster.Nodes[0].CreateDatabase(t.Context(), p.dbname, sandbox.AppUser))
	p.catchUp()

	var paths []string
	dir := t.TempDir()
	for i, text := range append([]string{p.baseConfig()}, overrides...) {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i, ".hcl")))
		testkit.Must(t, os.WriteFile(paths[i], []byte(text), 0o600))
	}
	p.paths = paths
	cfg, err := conf.Load(paths...)
	testkit.Must(t, err)
	logger := slog.New(slog.NewTextHandler(p.log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	// Goroutines inherit the label, which tells this appliance's from others.
	pprof.Do(t.Context(), pprof.Labels("proxy", p.dbname), func(ctx context.Context) {
		p.Appliance, err = appliance.Start(ctx, appliance.Options{Config: cfg, Logger: logger, Load: func() (*conf.Config, error) { return conf.Load(p.paths...) }})
	})
	testkit.Must(t, err)
	t.Cleanup(p.finish)
	testkit.Eventually(t, p.Ready)
	return p
}

// baseConfig fixes the consistency, which would otherwise depend on whether
// another test's appliance is running.
func (p *proxy) baseConfig() string {
	var nodes []string
	for _, n := range p.cluster.Nodes {
		nodes = append(nodes, fmt.Sprintf("node %q { address = %q }", n.Name, n.Address()))
	}
	return front(`listen = "127.0.0.1:0"`) + block("admin", `listen = "127.0.0.1:0"`) +
		block(`cluster "main"`, append(nodes,
			`connect_timeout = "30s"`, `tls { mode = "disable" }`,
			block("monitor", `user = "postgres"`, `timeout = "30s"`, fmt.Sprintf("database = %q", p.dbname)))...) +
		database(`cluster = "main"`, `consistency = "appliance"`, fmt.Sprintf("dbname = %q", p.dbname)) +
		fmt.Sprintf("user \"app\" { password = %q }\nuser \"other\" { password = %q }\n", sandbox.AppPassword, sandbox.OtherPassword)
}

// during runs a step with one more override. It is for a short timeout, which
// on a slow machine would also strike the steps around the one that it is for.
func (p *proxy) during(override string, step func()) {
	p.t.Helper()
	p.reconfigure(append(slices.Clone(p.overrides), override)...)
	step()
	p.reconfigure(p.overrides...)
}

// finish checks that departed clients hold no server, and that a closed
// appliance leaves no goroutine and no server connection.
func (p *proxy) finish() {
	t, ctx := p.t, context.Background()
	check := func(f func() error) {
		if !t.Failed() {
			if err := testkit.Poll(f); err != nil {
				t.Error(err)
			}
		}
	}
	for _, c := range p.clients {
		c.drop()
	}
	if !p.drained {
		check(func() error {
			return testkit.Equal("active servers without a client", p.metric("pgtandem_server_connections", `state="active"`), 0)
		})
	}
	p.Close()
	check(func() error { return goroutines(fmt.Sprintf(`"proxy":%q`, p.dbname)) })
	for _, n := range p.cluster.Nodes {
		check(func() error {
			rows, err := n.Query(ctx, "postgres",
				"SELECT usename, state, query FROM pg_stat_activity WHERE backend_type = 'client backend' AND datname = '"+p.dbname+"'")
			if len(rows) > 0 || err != nil && p.cluster == shared { // a test may stop its own nodes
				return fmt.Errorf("connections left on %s: %v %v", n.Name, rows, err) //nolint:errorlint // err may be nil
			}
			return nil
		})
	}
	if strings.Contains(p.log.String(), "panic") {
		t.Error("the appliance logged a panic")
	}
	if t.Failed() {
		log := p.log.String()
		t.Logf("the end of the appliance's log:\n%s", log[max(0, len(log)-4000):])
	}
	if p.cluster == shared {
		testkit.Must(t, shared.Nodes[0].DropDatabase(ctx, p.dbname))
	}
}

// dsn returns the proxy's URL for app or other. Append parameters with "&"; of two with one name, pgconn takes the first.
func (p *proxy) dsn(user string) string {
	password := sandbox.AppPassword
	if user == sandbox.OtherUser {
		password = sandbox.OtherPassword
	}
	return fmt.Sprintf("postgres://%s:%s@%s/app?sslmode=disable", user, password, p.Addrs()[0])
}

// connect logs in as app through the proxy, with URL parameters such as "options=...".
func (p *proxy) connect(params ...string) *client {
	p.t.Helper()
	return p.dial(strings.Join(append([]string{p.dsn(sandbox.AppUser)}, params...), "&"))
}

// direct is like connect, but goes straight to the first node.
func (p *proxy) direct(params ...string) *client {
	p.t.Helper()
	return p.dial(strings.Join(append([]string{p.cluster.Nodes[0].DSN(sandbox.AppUser, p.dbname)}, params...), "&"))
}

// setup runs SQL as app on the first node, and waits until the replicas have it.
func (p *proxy) setup(sql string) {
	p.t.Helper()
	testkit.Must(p.t, p.cluster.Nodes[0].Exec(p.t.Context(), p.dbname, "SET ROLE app; "+sql))
	p.catchUp()
}

func (p *proxy) catchUp() {
	p.t.Helper()
	testkit.Must(p.t, p.cluster.CatchUp(p.t.Context()))
}

// inspect returns the first value of a query that the superuser runs on the first node.
func (p *proxy) inspect(sql string) string {
	p.t.Helper()
	rows, err := p.cluster.Nodes[0].Query(p.t.Context(), p.dbname, sql)
	testkit.Must(p.t, err)
	if len(rows) == 0 {
		return ""
	}
	return rows[0][0]
}

// terminate ends the first node's sessions whose rows in pg_stat_activity meet a condition.
func (p *proxy) terminate(condition string) {
	p.t.Helper()
	testkit.Must(p.t, p.cluster.Nodes[0].Terminate(p.t.Context(), condition))
}

// awaitBackends waits until n of the database's rows in the first node's pg_stat_activity meet a condition.
func (p *proxy) awaitBackends(n int, condition string) {
	p.t.Helper()
	testkit.Eventually(p.t, func() error {
		return testkit.Equal("backends with "+condition, p.inspect(
			"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND "+condition), strconv.Itoa(n))
	})
}

// same plays a script directly and then through the proxy, and fails unless its
// clients were told the same. Each call of connect gives the script one more
// client. A script that writes must begin by restoring what it needs.
func (p *proxy) same(script func(connect func(params ...string) *client)) {
	p.t.Helper()
	play := func(open func(...string) *client) (lines transcript) {
		first := len(p.clients)
		script(open)
		for i, c := range p.clients[first:] {
			for _, line := range c.history {
				lines = append(lines, fmt.Sprintf("client %d: %s", i+1, line))
			}
			c.close()
		}
		p.catchUp()
		return lines
	}
	want := play(p.direct)
	got := play(p.connect)
	if len(want) == 0 {
		p.t.Fatal("the script collected nothing")
	}
	if !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		near := func(lines transcript) transcript { return lines[max(0, i-4):min(len(lines), i+6)] }
		p.t.Fatalf("line %d differs\nthrough the proxy:\n%v\ndirect:\n%v", i+1, near(got), near(want))
	}
}

// get fetches a path from the admin listener.
func (p *proxy) get(path string) testkit.Page {
	p.t.Helper()
	return testkit.Get(p.t, "http://"+p.AdminAddr().String()+path)
}

// metric sums the series of one name that have all the labels, each written as key="value".
func (p *proxy) metric(name string, labels ...string) int {
	p.t.Helper()
	return testkit.Sum(p.t, p.get("/metrics").Body, name, labels...)
}

// awaitMetric waits until metric returns want.
func (p *proxy) awaitMetric(want int, name string, labels ...string) {
	p.t.Helper()
	testkit.Eventually(p.t, func() error { return testkit.Equal(fmt.Sprint(name, labels), p.metric(name, labels...), want) })
}
