//go:build drivers

package drivers

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// The programs in testdata/shop are one application, written for each framework.
// For each line of input they serve that request for all shops at once, each in
// a plain transaction, and print the answers on one line:
//
//   - browse reads the price of the shop's first product, the number of its
//     products, and the number of their purchases.
//   - buy reads the same, inserts a purchase, and counts the shop's purchases.
//
// The line "extras" runs checks that are the framework's own, and prints "ok".
const (
	shops        = 4
	readsPerShop = 3 // before any write; no other SELECT names the table product
	rounds       = 100
)

// Shop s has 10+s products. Their ids begin at 100s+1, and a price is twice the id.
const shopSchema = `
SET ROLE app;
CREATE TABLE product (id int PRIMARY KEY, shop int NOT NULL, price int NOT NULL);
CREATE TABLE purchase (id serial PRIMARY KEY, shop int NOT NULL, product_id int NOT NULL REFERENCES product);
INSERT INTO product SELECT 100*s + n, s, 2 * (100*s + n) FROM generate_series(0, 3) s, generate_series(1, 10 + s) n;
`

const tenantPolicies = `
ALTER TABLE product ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE purchase ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY tenant ON product USING (shop = nullif(current_setting('app.tenant', true), '')::int);
CREATE POLICY tenant ON purchase USING (shop = nullif(current_setting('app.tenant', true), '')::int);
`

func TestShopSQLAlchemy(t *testing.T) { testShop(t, shopSchema, "with_sqlalchemy.py") }
func TestShopDjango(t *testing.T)     { testShop(t, shopSchema, "with_django.py") }
func TestShopHikariCP(t *testing.T)   { testShop(t, shopSchema, "Shop.java", "jdbc") }
func TestShopSpring(t *testing.T)     { testShop(t, shopSchema, "Shop.java", "spring") }
func TestShopKnex(t *testing.T)       { testShop(t, shopSchema, "with_knex.js") }
func TestShopTenants(t *testing.T)    { testShop(t, shopSchema+tenantPolicies, "with_tenants.py") }

func testShop(t *testing.T, schema, file string, args ...string) {
	line := interpreter(t, "shop/"+file, args...)
	p := startCounted(t, schema)
	primary, proxied := p.cluster.Nodes[0], p.Addrs()[0].String()

	// Both counts begin before the application does, so they include its logins.
	p.resetCounts()
	app := p.launch(primary.Address(), line)
	app.serve("browse", rounds)
	app.stop()
	direct := p.count(primary, notProbes)

	p.resetCounts()
	app = p.launch(proxied, line)
	app.serve("browse", rounds)
	left := p.count(primary, notProbes)
	t.Logf("browse: the primary ran %d statements and %d probes, against %d with no proxy", left, p.count(primary, probes), direct)
	if 10*left >= direct {
		t.Error("the primary must run under a tenth of the statements")
	}
	p.checkReads("browse")

	p.resetCounts()
	app.serve("buy", rounds)
	p.checkReads("buy")
	p.checkUnpinned()
	testkit.MustEqual(t, "extras", app.ask("extras"), "ok")

	testkit.Must(t, primary.Stop(p.ctx))
	app.serve("browse", 10)
	app.stop()
	restarted := p.launch(proxied, line)
	restarted.sold = app.sold
	restarted.serve("browse", 10)
	restarted.stop()
}

// startCounted starts a proxy with default settings, on a cluster of its own
// whose servers count their statements.
func startCounted(t *testing.T, schema string) *proxy {
	t.Helper()
	own, err := sandbox.Start(t.Context(), sandbox.Options{Replicas: 2, Settings: map[string]string{"shared_preload_libraries": "pg_stat_statements"}})
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, own.Close()) })
	testkit.Must(t, own.Nodes[0].Exec(t.Context(), counters, "CREATE EXTENSION pg_stat_statements; ALTER ROLE app CREATEDB"))
	p := startOn(t, own, "")
	testkit.Must(t, own.Nodes[0].Exec(p.ctx, p.database, schema))
	testkit.Must(t, own.CatchUp(p.ctx))
	return p
}

// counters is the database in which the test reads pg_stat_statements. Nobody else uses it.
const counters = sandbox.Database

// Conditions on pg_stat_statements. The monitor's probes, of the node and of its
// roles, are left out of both counts: they come with or without clients.
// All else that pgtandem sends counts, under any user and in any database.
const (
	probes       = "datname = 'postgres' AND query ~ 'pg_stat_get_activity|has_table_privilege|hashint8extended'"
	notProbes    = "NOT (" + probes + ")"
	productReads = `query ~* '^select.*\mproduct\M'`
)

func (p *proxy) resetCounts() {
	p.t.Helper()
	for _, node := range p.cluster.Nodes {
		testkit.Must(p.t, node.Exec(p.ctx, counters, "SELECT pg_stat_statements_reset()"))
	}
}

// count returns how many statements that meet a condition a node has run since resetCounts.
func (p *proxy) count(node *sandbox.Node, condition string) int {
	p.t.Helper()
	rows, err := node.Query(p.ctx, counters, `SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
		LEFT JOIN pg_database d ON d.oid = dbid WHERE datname IS DISTINCT FROM current_database() AND `+condition)
	testkit.Must(p.t, err)
	n, err := strconv.Atoi(rows[0][0])
	testkit.Must(p.t, err)
	return n
}

// checkReads checks where the reads before a write ran, in the rounds since resetCounts.
func (p *proxy) checkReads(request string) {
	p.t.Helper()
	const sent = rounds * shops * readsPerShop
	onPrimary, onReplicas := p.count(p.cluster.Nodes[0], productReads), 0
	for _, node := range p.cluster.Nodes[1:] {
		onReplicas += p.count(node, productReads)
	}
	p.t.Logf("%s: replicas ran %d of %d reads", request, onReplicas, sent)
	testkit.WantEqual(p.t, "reads on all servers", onPrimary+onReplicas, sent)
	if 10*onReplicas < 9*sent {
		p.t.Error("replicas must run nine tenths of the reads")
	}
}

// An application is a running program of testdata/shop.
type application struct {
	t    *testing.T
	in   io.Writer
	out  *bufio.Scanner
	stop func()
	sold int // purchases of each shop
}

func (p *proxy) launch(address string, line []string) *application {
	p.t.Helper()
	cmd := p.command(address, line[0], line[1:]...)
	cmd.Env = append(cmd.Env, fmt.Sprint("SHOPS=", shops))
	cmd.Stderr = p.t.Output()
	in, err := cmd.StdinPipe()
	testkit.Must(p.t, err)
	out, err := cmd.StdoutPipe()
	testkit.Must(p.t, err)
	testkit.Must(p.t, cmd.Start())
	stop := sync.OnceFunc(func() {
		in.Close()
		if err := cmd.Wait(); err != nil {
			p.t.Errorf("the application ended with: %v", err)
		}
	})
	p.t.Cleanup(stop)
	return &application{t: p.t, in: in, out: bufio.NewScanner(out), stop: stop}
}

func (a *application) ask(request string) string {
	a.t.Helper()
	fmt.Fprintln(a.in, request)
	if !a.out.Scan() {
		a.t.Fatalf("the application did not answer %s", request)
	}
	return a.out.Text()
}

// serve repeats a request and checks every answer.
func (a *application) serve(request string, times int) {
	a.t.Helper()
	for range times {
		want := make([]string, shops)
		for shop := range shops {
			want[shop] = fmt.Sprint(2*(100*shop+1), 10+shop, a.sold)
			if request == "buy" {
				want[shop] += fmt.Sprint(" ", a.sold+1)
			}
		}
		testkit.MustEqual(a.t, request, a.ask(request), strings.Join(want, ", "))
		if request == "buy" {
			a.sold++
		}
	}
}
