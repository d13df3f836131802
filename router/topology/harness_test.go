package topology

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
	"pgtandem/deploy/sandbox"
	"pgtandem/pipeline"
	"pgtandem/router/link"
)

// servers is shared. Tests leave it as they found it.
var servers *sandbox.Cluster

func TestMain(m *testing.M) {
	var err error
	if servers, err = startServers(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer servers.Close()
	m.Run()
}

// startServers gives every login hostile defaults. The monitor is "other".
func startServers() (*sandbox.Cluster, error) {
	ctx := context.Background()
	cluster, err := sandbox.Start(ctx, sandbox.Options{Replicas: 2, Settings: map[string]string{"autovacuum": "off"}})
	if err != nil {
		return nil, err
	}
	err = cluster.Nodes[0].Exec(ctx, sandbox.Database, `
		GRANT pg_monitor TO other;
		ALTER ROLE other SET default_transaction_isolation = serializable;
		ALTER ROLE other SET default_transaction_read_only = on;
		ALTER ROLE app SET default_transaction_isolation = serializable;
		CREATE TABLE t (id int)`)
	if err == nil {
		err = cluster.CatchUp(ctx)
	}
	if err != nil {
		cluster.Close()
		return nil, err
	}
	return cluster, nil
}

// A rig is a running Cluster with what it reports.
type rig struct {
	*Cluster
	t       testing.TB
	servers *sandbox.Cluster
	metrics *metrics.Set
	logged  testkit.Log
	stop    func()

	mu      sync.Mutex
	changes []*View
}

func (r *rig) seen() []*View {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changes
}

// watch starts a Cluster. Its interval is so long that only demand gets news.
func watch(t testing.TB, servers *sandbox.Cluster, tweaks ...func(*conf.Cluster)) *rig {
	config := &conf.Cluster{Name: "main", MaxLag: time.Hour, Monitor: conf.Monitor{User: sandbox.OtherUser, Interval: time.Hour, Timeout: testkit.Patience}}
	for _, n := range servers.Nodes {
		config.Nodes = append(config.Nodes, &conf.Node{Name: n.Name, Address: n.Address(), Weight: 1})
	}
	for _, tweak := range tweaks {
		tweak(config)
	}
	r := &rig{t: t, servers: servers, metrics: metrics.NewSet()}
	r.Cluster = New(Options{
		Config: config,
		Connect: func(ctx context.Context, node *conf.Node, name string) (*pgconn.PgConn, error) {
			l, err := dial(ctx, node.Address, config.Monitor.User, pipeline.Setting{Name: "application_name", Value: name})
			if err != nil {
				return nil, err
			}
			return l.PgConn()
		},
		OnChange: func(_, view *View) {
			r.Lag(0) // would hang if a lock were held
			r.mu.Lock()
			defer r.mu.Unlock()
			r.changes = append(r.changes, view)
		},
		Logger:  slog.New(slog.NewTextHandler(&r.logged, nil)),
		Metrics: r.metrics,
		Resolve: resolve,
	})
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() { r.Run(ctx) })
	r.stop = func() { cancel(); group.Wait() }
	t.Cleanup(r.stop)
	return r
}

// healthy starts a Cluster and waits until both replicas are readable.
func healthy(t testing.TB, servers *sandbox.Cluster, tweaks ...func(*conf.Cluster)) *rig {
	r := watch(t, servers, tweaks...)
	r.until("all nodes serve", func(v *View) bool { return v.Primary == 0 && v.Nodes[1].Readable && v.Nodes[2].Readable })
	return r
}

func (r *rig) until(what string, holds func(*View) bool) {
	r.t.Helper()
	if err := testkit.Poll(func() error { return testkit.Equal(what, holds(r.View()), true) }); err != nil {
		r.t.Fatalf("%v\nview: %+v\n%s", err, r.View(), &r.logged)
	}
}

type bell chan uint64

func (b bell) Wake(token uint64) { b <- token }

// catchUp keeps asking until node is fresh.
func (r *rig) catchUp(node int, need Mark) {
	r.t.Helper()
	r.until("the replica is fresh", func(*View) bool {
		r.Await(need, node, make(bell, 1), 0)
		return r.Fresh(node, need)
	})
}

func (r *rig) recheck(node int) NodeState {
	r.t.Helper()
	outcome := make(chan NodeState, 1)
	r.Recheck(node, func(n NodeState) { outcome <- n })
	return testkit.Await(r.t, outcome)
}

func dial(ctx context.Context, address, user string, settings ...pipeline.Setting) (*link.Link, error) {
	passwords := map[string]conf.Secret{sandbox.AppUser: sandbox.AppPassword, sandbox.OtherUser: sandbox.OtherPassword}
	return link.Dial(ctx, link.Target{
		Address: address, TLS: conf.ServerTLS{Mode: conf.SSLDisable, Config: new(tls.Config)},
		User: user, Database: sandbox.Database, Credential: pipeline.Credential{Password: passwords[user]}, Settings: settings,
	})
}

func (r *rig) connect(node int, user string) func(context.Context, string) ([][]string, error) {
	r.t.Helper()
	l, err := dial(r.t.Context(), r.servers.Nodes[node].Address(), user)
	testkit.Must(r.t, err)
	r.t.Cleanup(l.Close)
	return l.Query
}

func (r *rig) exec(node int, sql string) {
	r.t.Helper()
	testkit.Must(r.t, r.servers.Nodes[node].Exec(context.Background(), sandbox.Database, sql))
}

func (r *rig) write() Mark {
	r.t.Helper()
	r.exec(0, "INSERT INTO t VALUES (0)")
	return r.Wrote(false)
}

func (r *rig) pause(node int) (resume func()) {
	r.t.Helper()
	n := r.servers.Nodes[node]
	testkit.Must(r.t, n.PauseReplay(r.t.Context()))
	resume = sync.OnceFunc(func() { testkit.Must(r.t, n.ResumeReplay(context.Background())) })
	r.t.Cleanup(resume)
	return resume
}
