package admin_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/internal/appliance"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
)

// markup is the name of a database, a user and a column.
const markup = `<img src=x onerror=alert(1)>`

var cluster *sandbox.Cluster

func TestMain(m *testing.M) {
	code, err := withCluster(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func withCluster(m *testing.M) (code int, err error) {
	ctx := context.Background()
	if cluster, err = sandbox.Start(ctx, sandbox.Options{Replicas: 1}); err != nil {
		return 0, err
	}
	defer cluster.Close()
	for _, sql := range []string{`CREATE DATABASE "` + markup + `"`, `CREATE USER "` + markup + `" PASSWORD '` + sandbox.AppPassword + `'`} {
		if err := cluster.Nodes[0].Exec(ctx, "postgres", sql); err != nil {
			return 0, err
		}
	}
	if err := cluster.CatchUp(ctx); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// A site is an appliance in this process.
type site struct {
	*appliance.Appliance
	t *testing.T
}

// open starts a site before nodes. Its databases are app and "*", with pools of one.
func open(t *testing.T, nodes ...*sandbox.Node) *site {
	t.Helper()
	var blocks strings.Builder
	for _, n := range nodes {
		fmt.Fprintf(&blocks, "node %q { address = %q }\n", n.Name, n.Address())
	}
	config, err := conf.Parse("test.hcl", fmt.Appendf(nil, `
		front { listen = "127.0.0.1:0" }
		admin {
		  listen = "127.0.0.1:0"
		  users  = ["app"]
		}
		cluster "main" {
		  %s
		  connect_timeout = "30s"
		  max_lag         = "0"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		database "app" { cluster = "main" }
		database "*" {
		  cluster   = "main"
		  pool_size = 1
		}
		user "app" { password = %[2]q }
		user %[3]q { password = %[2]q }
	`, &blocks, sandbox.AppPassword, markup))
	testkit.Must(t, err)
	app, err := appliance.Start(t.Context(), appliance.Options{Config: config, Logger: slog.New(slog.DiscardHandler)})
	testkit.Must(t, err)
	t.Cleanup(app.Close)
	s := &site{app, t}
	s.await("/readyz", "ready\n")
	return s
}

// busy opens a site that has served markup, a literal, a comment and a pin.
func busy(t *testing.T) *site {
	t.Helper()
	s := open(t, cluster.Nodes...)
	s.run(s.connect(markup, markup), `SELECT 'hush' AS "`+markup+`", 271828 /* hush */`)
	s.run(s.connect("app", "app"), "SELECT pg_advisory_lock(pg_backend_pid())")
	s.await("/metrics", `pgtandem_node_readable{cluster="main",node="b"} 1`, `pgtandem_database_clients{database="app"} 1`)
	return s
}

func (s *site) connect(user, database string) *pgconn.PgConn {
	s.t.Helper()
	config, err := pgconn.ParseConfig("postgres://" + s.Addrs()[0].String() + "?sslmode=disable")
	testkit.Must(s.t, err)
	config.User, config.Database, config.Password = user, database, sandbox.AppPassword
	conn, err := pgconn.ConnectConfig(s.t.Context(), config)
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func (s *site) run(conn *pgconn.PgConn, sql string) {
	s.t.Helper()
	testkit.Must(s.t, conn.Exec(s.t.Context(), sql).Close())
}

func (s *site) url(path string) string { return "http://" + s.AdminAddr().String() + path }

// await returns the first answer of 200 that holds all of texts.
func (s *site) await(path string, texts ...string) (string, http.Header) {
	s.t.Helper()
	var page testkit.Page
	testkit.Eventually(s.t, func() error {
		page = testkit.Get(s.t, s.url(path))
		missing := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(page.Body, text) })
		if page.Status != http.StatusOK || len(missing) > 0 {
			return fmt.Errorf("%s: %d, without %q:\n%s", path, page.Status, missing, page.Body)
		}
		return nil
	})
	return page.Body, page.Header
}
