package fleet

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// clientHost is where test clients connect from. HAProxy connects from 127.0.0.1.
const clientHost = "127.0.0.77"

var fromClientHost = net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(clientHost)}}

// A fleet is two appliances in this process, behind HAProxy. Like two machines,
// they have the same ports on different addresses.
type fleet struct {
	t              *testing.T
	a, b           *member
	lb             *balancer
	port, httpPort string
}

type member struct {
	*appliance.Appliance
	t          *testing.T
	name, host string
	config     *conf.Config
	logFile    string // appended to across restarts
}

type options struct {
	check      string // LB_CHECK; "" for http
	proxy      string // LB_PROXY; "" for version 2
	noPeers    bool
	drainDelay string // "" for none
	linger     string // likewise
}

// start returns once HAProxy has both appliances up.
func start(t *testing.T, o options) *fleet {
	t.Helper()
	f := &fleet{t: t, port: freePort(t), httpPort: freePort(t)}
	f.a, f.b = &member{t: t, name: "a", host: "127.0.0.11"}, &member{t: t, name: "b", host: "127.0.0.12"}
	for _, m := range f.members() {
		m.config = f.load(m, o)
		m.logFile = filepath.Join(t.TempDir(), "log")
		m.start()
	}
	f.lb = startBalancer(f, o)
	for _, m := range f.members() {
		f.lb.await(m, "status", "UP")
	}
	return f
}

func (f *fleet) members() []*member { return []*member{f.a, f.b} }

// load lays an override over base.hcl and prod.hcl that replaces every address.
// It lifts the limit on lag, so that only consistency keeps reads off a paused replica.
func (f *fleet) load(m *member, o options) *conf.Config {
	t := f.t
	t.Helper()
	peers := fmt.Sprintf(`["%s:%s", "%s:%[2]s"]`, f.a.host, f.port, f.b.host)
	if o.noPeers {
		peers = "null"
	}
	dir := install(t)
	write(t, dir, "test.hcl", fmt.Sprintf(`
		front {
			listen              = "%[1]s:%[2]s"
			proxy_protocol_from = "127.0.0.1"
			drain_delay         = %[4]q
			drain_linger        = %[9]q
			peers               = %[5]s
		}
		admin { listen = "%[1]s:%[3]s" }
		cluster "main" {
			node "a" { address = %[6]q }
			node "b" { address = %[7]q }
			node "c" { address = %[8]q }
			connect_timeout = "30s"
			max_lag         = "0"
			monitor { timeout = "30s" }
		}
		database "app" { pool_size = 3 }`,
		m.host, f.port, f.httpPort, cmp.Or(o.drainDelay, "0"), peers,
		cluster.Nodes[0].Address(), cluster.Nodes[1].Address(), cluster.Nodes[2].Address(), cmp.Or(o.linger, "0")))
	config, err := conf.Load(filepath.Join(dir, "base.hcl"), filepath.Join(dir, "prod.hcl"), filepath.Join(dir, "test.hcl"))
	testkit.Must(t, err)
	for _, n := range config.Clusters["main"].Nodes {
		testkit.MustEqual(t, "node "+n.Name+" is on loopback", strings.HasPrefix(n.Address, "127.0.0.1:"), true)
	}
	return config
}

// start runs the appliance until Close or the end of the test.
func (m *member) start() {
	t := m.t
	t.Helper()
	log, err := os.OpenFile(m.logFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	testkit.Must(t, err)
	app, err := appliance.Start(t.Context(), appliance.Options{Config: m.config, Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	testkit.Must(t, err)
	m.Appliance = app
	t.Cleanup(func() {
		app.Close()
		log.Close()
		if t.Failed() {
			text := m.log()
			t.Logf("the end of %s's log:\n%s", m.name, text[max(0, len(text)-3000):])
		}
	})
	testkit.Eventually(t, app.Ready)
}

func (m *member) log() string { return testkit.ReadFile(m.t, m.logFile) }

func (m *member) awaitLog(text string) {
	m.t.Helper()
	testkit.Eventually(m.t, func() error { return testkit.Equal(m.name+" logged "+text, strings.Contains(m.log(), text), true) })
}

// metric returns the value of one series.
func (m *member) metric(series string) int {
	m.t.Helper()
	return testkit.Sum(m.t, testkit.Get(m.t, "http://"+m.AdminAddr().String()+"/metrics").Body, series)
}

func (m *member) awaitMetric(series string, want int) {
	m.t.Helper()
	testkit.Eventually(m.t, func() error { return testkit.Equal(series+" of "+m.name, m.metric(series), want) })
}

// steer has HAProxy send new connections to m alone.
func (f *fleet) steer(m *member) {
	f.t.Helper()
	for _, other := range f.members() {
		f.lb.setWeight(other, 0)
	}
	f.lb.setWeight(m, 1)
}

// dsn leads through HAProxy.
func (f *fleet) dsn() string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=require", sandbox.AppUser, sandbox.AppPassword, f.lb.address, sandbox.Database)
}

// connect logs in through HAProxy, from clientHost.
func (f *fleet) connect() *pgconn.PgConn {
	f.t.Helper()
	config, err := pgconn.ParseConfig(f.dsn())
	testkit.Must(f.t, err)
	config.DialFunc = fromClientHost.DialContext
	conn, err := pgconn.ConnectConfig(bounded(f.t), config)
	testkit.Must(f.t, err)
	f.t.Cleanup(func() { conn.Conn().Close() })
	return conn
}

// connectTo is connect, with HAProxy steered to m from now on.
func (f *fleet) connectTo(m *member) *pgconn.PgConn {
	f.t.Helper()
	f.steer(m)
	conn := f.connect()
	m.awaitLog("client=" + conn.Conn().LocalAddr().String() + " ")
	return conn
}

// value runs SQL and returns the first value of its last result, if any.
func value(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	results, err := conn.Exec(bounded(t), sql).ReadAll()
	testkit.Must(t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}
