package fleet

import (
	"slices"
	"testing"
	"time"

	"pgtandem/bench/checked"
	"pgtandem/cmd/tests/testkit"
	"pgtandem/deploy/sandbox"
)

const (
	clients   = 8
	connected = "pgtandem_clients_connected"
)

// underLoad has replace put a new appliance in the place of each member in turn.
// Clients may notice nothing but being sent away between transactions.
func underLoad(f *fleet, replace func(m, other *member)) {
	t := f.t
	t.Helper()
	primary := cluster.Nodes[0].DSN(sandbox.AppUser, sandbox.Database)
	testkit.Must(t, checked.Prepare(bounded(t), primary))
	testkit.Must(t, cluster.CatchUp(bounded(t)))
	load, err := checked.Start(t.Context(), checked.Options{DSNs: []string{f.dsn()}, Clients: clients, Seed: 1, Think: 10 * time.Millisecond})
	testkit.Must(t, err)
	defer load.Stop()

	for _, pair := range [][2]*member{{f.a, f.b}, {f.b, f.a}} {
		testkit.Must(t, load.Await(bounded(t), 30, 10))
		testkit.MustEqual(t, pair[0].name+" has clients", pair[0].metric(connected) != 0, true)
		replace(pair[0], pair[1])
	}
	testkit.Must(t, load.Await(bounded(t), 30, 10))

	stats := load.Stop()
	t.Log(stats)
	testkit.Must(t, load.Verify(bounded(t), primary))
	dismissed := stats.ReadErrors["57P01"] + stats.WriteErrors["57P01"]
	testkit.MustEqual(t, "errors other than 57P01", stats.Errors()-dismissed, 0)
	testkit.MustEqual(t, "failed connects", stats.ConnectErrors, 0)
	if dismissed == 0 || dismissed > 2*clients {
		t.Errorf("%d dismissals of %d clients, in two drains", dismissed, clients)
	}
}

func TestARollingRestartRefusesNoConnectionAndLosesNoWrite(t *testing.T) {
	f := start(t, options{drainDelay: "600ms"})
	underLoad(f, func(m, other *member) {
		m.Drain(bounded(t))
		m.Close()
		f.lb.await(m, "status", "DOWN")
		other.awaitMetric(connected, clients)
		m.start()
		f.lb.await(m, "status", "UP")
	})
}

func TestATakeoverRefusesNoConnectionAndLosesNoWrite(t *testing.T) {
	f := start(t, options{drainDelay: "600ms"})
	underLoad(f, func(m, _ *member) {
		old := m.Appliance
		m.start()
		old.Drain(bounded(t))
		old.Close()
		// HAProxy would hide a refusal by trying again.
		testkit.MustEqual(t, "HAProxy's retries", f.lb.stat(m, "wretr"), "0")
		testkit.MustEqual(t, "HAProxy's redispatches", f.lb.stat(m, "wredis"), "0")
		f.lb.await(m, "status", "UP")
	})
}

func TestAnApplianceLeavesTheBalancerWithoutAnError(t *testing.T) {
	for _, check := range []string{"http", "pgsql"} {
		t.Run(check, func(t *testing.T) {
			f := start(t, options{check: check, linger: "1h"})
			conn := f.connectTo(f.a)
			f.lb.setWeight(f.b, 1)
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				f.a.Drain(t.Context())
			}()
			f.lb.await(f.a, "status", "DOWN")
			testkit.WantEqual(t, "a new client", value(t, f.connect(), "SELECT 1"), "1")

			// HAProxy now gives the cancel to the other appliance.
			sleeping := conn.Exec(bounded(t), "SELECT pg_sleep(3600) AS lingering")
			testkit.Until(t, "it sleeps", func() bool {
				return slices.ContainsFunc(cluster.Nodes, func(n *sandbox.Node) bool {
					rows, _ := n.Query(t.Context(), "postgres", "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%lingering'")
					return len(rows) > 0
				})
			})
			testkit.Must(t, conn.CancelRequest(bounded(t)))
			testkit.WantEqual(t, "the old client's statement", testkit.SQLState(sleeping.Close()), "57014")
			testkit.Must(t, conn.Close(bounded(t)))
			testkit.Await(t, ended)
		})
	}
}
