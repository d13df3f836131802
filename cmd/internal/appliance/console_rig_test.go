package appliance

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// servers are a primary and a replica that the console's tests share.
var (
	startServers = sync.OnceValues(func() (*sandbox.Cluster, error) {
		return sandbox.Start(context.Background(), sandbox.Options{Replicas: 1})
	})
	servers *sandbox.Cluster
)

func TestMain(m *testing.M) {
	status := m.Run()
	if servers != nil {
		servers.Close()
	}
	os.Exit(status)
}

const consolePassword = "console-secret"

// A consoleRig is an appliance, its configuration file, and an admin at its console.
type consoleRig struct {
	t      *testing.T
	ctx    context.Context
	app    *Appliance
	file   atomic.Pointer[string]
	boss   *pgconn.PgConn
	log    testkit.Log
	notice testkit.Log
}

// openConsole takes pairs of old and new text for the file.
func openConsole(t *testing.T, edits ...string) *consoleRig {
	var err error
	servers, err = startServers()
	testkit.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	d := &consoleRig{t: t, ctx: ctx}
	d.file.Store(new(fmt.Sprintf(`
		front {
		  listen      = "127.0.0.1:0"
		  max_clients = 77
		}
		admin {
		  users       = ["boss"]
		  stats_users = ["watcher"]
		}
		cluster "main" {
		  node "a" { address = %q }
		  node "b" { address = %q }
		  connect_timeout = "30s"
		  max_lag         = "0"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		database "app" {
		  cluster     = "main"
		  pool_size   = 2
		  consistency = "eventual"
		  process_ids = "server"
		}
		user "app" { password = %q }
		user "boss" { password = %[4]q }
		user "watcher" { password = %[4]q }
		# more`, servers.Nodes[0].Address(), servers.Nodes[1].Address(), sandbox.AppPassword, consolePassword)))
	d.edit(edits...)
	load := func() (*conf.Config, error) { return conf.Parse("test.hcl", []byte(*d.file.Load())) }
	cfg, err := load()
	testkit.Must(t, err)
	d.app, err = Start(ctx, Options{Config: cfg, Load: load, Version: "v9", Logger: slog.New(slog.NewTextHandler(&d.log, nil))})
	testkit.Must(t, err)
	t.Cleanup(d.app.Close)
	d.boss = d.connect("boss", "pgtandem")
	return d
}

func (d *consoleRig) edit(pairs ...string) {
	d.file.Store(new(strings.NewReplacer(pairs...).Replace(*d.file.Load())))
}

func (d *consoleRig) dial(user, database string) (*pgconn.PgConn, error) {
	password := consolePassword
	if user == "app" {
		password = sandbox.AppPassword
	}
	config, err := pgconn.ParseConfig(fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable&application_name=shop&extra_float_digits=2",
		user, password, d.app.Addrs()[0], database))
	testkit.Must(d.t, err)
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { fmt.Fprintln(&d.notice, n.Message) }
	conn, err := pgconn.ConnectConfig(d.ctx, config)
	if err == nil {
		d.t.Cleanup(func() { conn.Conn().Close() })
	}
	return conn, err
}

func (d *consoleRig) connect(user, database string) *pgconn.PgConn {
	d.t.Helper()
	conn, err := d.dial(user, database)
	testkit.Must(d.t, err)
	return conn
}

// reader returns a client whose reads have begun to reach the replica.
func (d *consoleRig) reader() *pgconn.PgConn {
	conn := d.connect("app", "app")
	testkit.Eventually(d.t, func() error {
		d.value(conn, "SELECT 1")
		return testkit.Equal("idle servers of the replica", d.show("NODES", "sv_idle", "cluster=main", "node=b"), "1")
	})
	return conn
}

// try returns the SQLSTATE, or "" after a success.
func (d *consoleRig) try(conn *pgconn.PgConn, sql string) string {
	return testkit.SQLState(conn.Exec(d.ctx, sql).Close())
}

func (d *consoleRig) do(command string) {
	d.t.Helper()
	testkit.Must(d.t, d.boss.Exec(d.ctx, command).Close())
}

// begin is try in the background.
func (d *consoleRig) begin(conn *pgconn.PgConn, sql string) <-chan string {
	outcome := make(chan string, 1)
	go func() { outcome <- d.try(conn, sql) }()
	return outcome
}

// value returns the first value of the last result.
func (d *consoleRig) value(conn *pgconn.PgConn, sql string) string {
	d.t.Helper()
	results, err := conn.Exec(d.ctx, sql).ReadAll()
	testkit.Must(d.t, err)
	return string(results[len(results)-1].Rows[0][0])
}

// show returns some columns of the rows that meet each "column=value", with
// spaces between values and semicolons between rows.
func (d *consoleRig) show(view, columns string, where ...string) string {
	d.t.Helper()
	result := d.boss.ExecParams(d.ctx, "SHOW "+view, nil, nil, nil, nil).Read()
	testkit.Must(d.t, result.Err)
	var lines []string
	for _, row := range result.Rows {
		named, matches := map[string]string{}, true
		for i, field := range result.FieldDescriptions {
			named[field.Name] = cmp.Or(string(row[i]), "-")
		}
		for _, condition := range where {
			column, want, _ := strings.Cut(condition, "=")
			matches = matches && named[column] == want
		}
		var values []string
		for column := range strings.FieldsSeq(columns) {
			values = append(values, named[column])
		}
		if matches {
			lines = append(lines, strings.Join(values, " "))
		}
	}
	return strings.Join(lines, "; ")
}

func (d *consoleRig) figure(view, column string, where ...string) float64 {
	d.t.Helper()
	n, err := strconv.ParseFloat(d.show(view, column, where...), 64)
	testkit.Must(d.t, err)
	return n
}

// await waits until show returns want.
func (d *consoleRig) await(want, view, columns string, where ...string) {
	d.t.Helper()
	testkit.Eventually(d.t, func() error {
		return testkit.Equal(columns+" of SHOW "+view, d.show(view, columns, where...), want)
	})
}

// awaitExit waits until a backend of the primary has ended.
func (d *consoleRig) awaitExit(pid string) {
	d.t.Helper()
	testkit.Eventually(d.t, func() error {
		rows, err := servers.Nodes[0].Query(d.ctx, "postgres", "SELECT 1 FROM pg_stat_activity WHERE pid = "+pid)
		testkit.Must(d.t, err)
		return testkit.Equal("backends with pid "+pid, len(rows), 0)
	})
}

func (d *consoleRig) stillWaits(outcome <-chan string) {
	d.t.Helper()
	if len(outcome) > 0 {
		d.t.Fatalf("ended too early, with %q", <-outcome)
	}
}
