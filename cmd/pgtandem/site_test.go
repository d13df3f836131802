package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/bench/checked"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

// A site is a pgtandem process in front of a primary, with two configuration
// files of which tests rewrite the second.
type site struct {
	*process
	ctx           context.Context
	cluster       *sandbox.Cluster
	base, overlay string
	program       string // a link, which a test can replace as an installation would
	front, admin  string
}

func newSite(t *testing.T, cluster *sandbox.Cluster, overlay string) *site {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s := &site{process: &process{t: t}, ctx: ctx, cluster: cluster, overlay: writeFile(t, overlay)}
	for _, address := range []*string{&s.front, &s.admin} {
		port, err := sandbox.FreePort()
		testkit.Must(t, err)
		*address = fmt.Sprint("127.0.0.1:", port)
	}
	dir := t.TempDir()
	certificates, err := sandbox.WriteCertificates(dir)
	testkit.Must(t, err)
	s.base = filepath.Join(dir, "base.hcl")
	testkit.Must(t, os.WriteFile(s.base, fmt.Appendf(nil, `
		front {
		  listen = %q
		  tls {
		    cert_file = %q
		    key_file  = %q
		    mode      = "allow"
		  }
		}
		admin {
		  listen = %q
		  users  = ["app"]
		}
		cluster "main" {
		  node "a" { address = %q }
		  connect_timeout = "30s"
		  max_lag         = "0"
		  monitor {
		    user    = "postgres"
		    timeout = "30s"
		  }
		}
		database "app" {
		  cluster   = "main"
		  pool_size = 2
		}
		user "app" { password = %q }`,
		s.front, certificates.CertFile, certificates.KeyFile, s.admin, cluster.Nodes[0].Address(), sandbox.AppPassword), 0o600))
	s.program = filepath.Join(dir, "pgtandem")
	testkit.Must(t, os.Symlink(os.Args[0], s.program))
	s.process = s.launch()
	return s
}

// launch starts a process on the site's files, and waits until it is ready.
func (s *site) launch() *process {
	s.t.Helper()
	p := spawn(s.t, s.program, "run", "-config", s.base, "-config", s.overlay)
	p.await("msg=started")
	testkit.Until(s.t, "ready", func() bool { return s.get("/readyz") == "ready\n" })
	return p
}

// reload replaces the second file, and waits for a line of the log.
func (s *site) reload(overlay, pattern string) {
	s.t.Helper()
	testkit.Must(s.t, os.WriteFile(s.overlay, []byte(overlay), 0o600))
	s.signal(syscall.SIGHUP)
	s.await(pattern)
}

// get uses a new connection, as a health check does.
func (s *site) get(path string) string {
	s.t.Helper()
	return testkit.Get(s.t, "http://"+s.admin+path).Body
}

func (s *site) dsn(database string) string {
	return fmt.Sprintf("host=127.0.0.1 port=%s user=app password=%s sslmode=disable dbname=%s",
		strings.TrimPrefix(s.front, "127.0.0.1:"), sandbox.AppPassword, database)
}

// dial connects to app, unless the parameters say otherwise.
func (s *site) dial(parameters string) (*pgconn.PgConn, error) {
	conn, err := pgconn.Connect(s.ctx, s.dsn("app")+" "+parameters)
	if err == nil {
		s.t.Cleanup(func() { conn.Conn().Close() })
	}
	return conn, err
}

func (s *site) connect(parameters, sql string) *pgconn.PgConn {
	s.t.Helper()
	conn, err := s.dial(parameters)
	testkit.Must(s.t, err)
	testkit.Must(s.t, conn.Exec(s.ctx, sql).Close())
	return conn
}

func (s *site) load() *checked.Load {
	s.t.Helper()
	testkit.Must(s.t, checked.Prepare(s.ctx, s.dsn("app")))
	load, err := checked.Start(s.ctx, checked.Options{DSNs: []string{s.dsn("app")}, Clients: 6, Think: 2 * time.Millisecond})
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { load.Stop() })
	testkit.Must(s.t, load.Await(s.ctx, 50, 20))
	return load
}

func (s *site) verify(load *checked.Load) checked.Stats {
	s.t.Helper()
	testkit.Must(s.t, load.Verify(s.ctx, s.cluster.Nodes[0].DSN(sandbox.AppUser, sandbox.Database)))
	return load.Stats()
}

// servers returns the process ids of the primary's clients that meet a condition.
func (s *site) servers(condition string) (pids []string) {
	s.t.Helper()
	rows, err := s.cluster.Nodes[0].Query(s.ctx, "postgres",
		"SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND "+condition)
	testkit.Must(s.t, err)
	for _, row := range rows {
		pids = append(pids, row[0])
	}
	return pids
}
