package e2e

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
	"pgtandem/router/backend"
)

// runOnce logs in, runs sql and leaves. Any goroutine may call it.
func runOnce(ctx context.Context, dsn, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, testkit.Patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}

func TestManyDatabasesAreServedWithinTheNodesLimit(t *testing.T) {
	t.Parallel()
	const limit, count = 6, 20
	cluster := ownCluster(t, sandbox.Options{})
	p := startOn(t, cluster, block(`database "*"`, `cluster = "main"`), node("a", fmt.Sprint("max_connections = ", limit)))
	for i := range count {
		testkit.Must(t, cluster.Nodes[0].CreateDatabase(t.Context(), fmt.Sprint("tenant", i), sandbox.Superuser))
	}
	var clients sync.WaitGroup
	for i := range count {
		clients.Go(func() {
			dsn := strings.Replace(p.dsn(sandbox.AppUser), "/app?", fmt.Sprintf("/tenant%d?", i), 1)
			if err := runOnce(t.Context(), dsn, "SELECT count(*) FROM information_schema.sql_features"); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	// Backends take a moment to end. A catalog's connection that has stayed would take seconds.
	open, err := strconv.Atoi(p.inspect("SELECT count(*) FROM pg_stat_activity WHERE datname LIKE 'tenant%' AND backend_type = 'client backend'"))
	testkit.Must(t, err)
	if open > limit+backend.Margin {
		t.Errorf("%d connections under a limit of %d", open, limit)
	}
}

func TestLoginsAndListenersGoOnWhileTransactionsHoldTheLimit(t *testing.T) {
	t.Parallel()
	p := start(t, database(`route = "primary"`), node("a", "max_connections = 2"))
	listener := p.connect()
	listener.value("LISTEN news")
	p.awaitBackends(1, "application_name = 'pgtandem listener'")
	holder, waiter := p.connect(), p.connect()
	holder.value("BEGIN; SELECT 1")
	waiter.send(query("NOTIFY news"))
	p.awaitMetric(1, queued) // the feed has the other place
	for i := range 2 * backend.Margin {
		p.connect(fmt.Sprint("application_name=new", i), fmt.Sprintf("options=-cwork_mem%%3D%dMB", i+1))
	}
	holder.value("COMMIT")
	waiter.collect(1).value(t)
}

func TestAFullServerIsNotCalledDown(t *testing.T) {
	t.Parallel()
	p := start(t, database(`route = "primary"`))
	c := p.connect()
	p.inspect("ALTER DATABASE " + p.dbname + " CONNECTION LIMIT 0")
	p.during(front(`queue_timeout = "1s"`), func() {
		c.query("SELECT 1").fails(t, "53300", "too many connections for database")
		testkit.WantEqual(t, "a login", testkit.SQLState(runOnce(t.Context(), p.dsn(sandbox.OtherUser), "")), "53300")
	})
	p.inspect("ALTER DATABASE " + p.dbname + " CONNECTION LIMIT -1")
	c.value("SELECT 1")
}
